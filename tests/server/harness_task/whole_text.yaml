include: common.yml
task: whole_text
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: "{{start}} {{word}}"
metric_list:
  - { metric: word_perplexity, aggregation: weighted_perplexity, higher_is_better: false }
  - { metric: bits_per_byte, aggregation: bits_per_byte, higher_is_better: false }
