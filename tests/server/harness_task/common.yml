dataset_path: json
dataset_kwargs:
  data_files:
    test: sentences.jsonl
test_split: test
doc_to_text: "{{start}}"
