include: common.yml
task: choose
output_type: multiple_choice
doc_to_choice: choices
doc_to_target: answer
metric_list:
  - { metric: acc, aggregation: mean, higher_is_better: true }
  - { metric: acc_norm, aggregation: mean, higher_is_better: true }
