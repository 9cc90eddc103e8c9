include: common.yml
task: last_word
output_type: loglikelihood
doc_to_target: " {{word}}"
metric_list:
  - { metric: perplexity, aggregation: perplexity, higher_is_better: false }
  - { metric: acc, aggregation: mean, higher_is_better: true }
