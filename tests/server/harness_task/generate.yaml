include: common.yml
task: generate
output_type: generate_until
doc_to_target: " {{word}}"
generation_kwargs:
  until: [",", ".", ";", "!", " of", " that"]
  max_gen_toks: 12
  do_sample: false
metric_list:
  - { metric: exact_match, aggregation: mean, higher_is_better: true }
