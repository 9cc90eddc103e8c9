// Launch shapes as text, and the file of winners.
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/cuda/tuning/store.h"
#include "kernels/cuda/tuning/tuning_file.h"
#include "tests/tune/support.h"

static const TuningKey KEY = {"NVIDIA H100, 132 multiprocessors", "580.95", "0.1.0", "f16, 12 layers"};

static TunedStep decode_step(int rows, const char *up) {
  TunedStep step = {.decodes = true,
                    .min_rows = 1,
                    .max_rows = rows,
                    .tokens = 256,
                    .min_tokens = 65,
                    .max_tokens = 512,
                    .compiler = 13000};
  step.shapes[TUNED_UP] = shape_from(up);
  step.shapes[TUNED_ATTENTION] = shape_from("rows:threads=64:splits=2");
  return step;
}

static void save(const char *path, const TuningKey *key, int rows, const char *up) {
  Error error;
  const TunedStep step = decode_step(rows, up);
  if (!tuning_save(path, false, key, &step, &error)) fail_msg("%s", error.message);
}

static Tuning load(const char *path, const TuningKey *key) {
  Tuning tuning;
  Error error;
  if (!tuning_read(&tuning, path, key, &error)) fail_msg("%s", error.message);
  return tuning;
}

static void test_shapes_as_text(void **state) {
  (void)state;
  const LaunchShape shape = shape_from("specialised:chunks=2:rows=4:threads=192:columns=24");
  assert_true(launch_shapes_equal(&shape, &(LaunchShape){LAUNCH_SPECIALISED, 4, 24, 192, 2, 0}));
  assert_string_equal(launch_shape_text(&shape).text, "specialised:rows=4:columns=24:threads=192:chunks=2");
  static const char *const wrong[] = {"",
                                      "default",
                                      "skin",
                                      "skinnyy",
                                      "rows:",
                                      "rows:threads",
                                      "rows:threads=",
                                      "rows:threads=0",
                                      "rows:threads=-32",
                                      "rows:threads=+32",
                                      "rows:threads= 32",
                                      "rows:threads=32x",
                                      "rows:warps=2",
                                      "rows:threads=32:threads=32",
                                      "rows:threads=99999999999999999999999"};
  for (size_t i = 0; i < COUNT_OF(wrong); i++) {
    LaunchShape parsed;
    Error error;
    assert_false(launch_shape_parse(&parsed, wrong[i], &error));
    assert_int_equal(error.kind, ERROR_USAGE);
  }
}

// Files that users have must stay readable, so the bytes are pinned.
static void test_format_1(void **state) {
  const Path path = path_in(*state, "new/folders/tuning");
  save(path.text, &KEY, 4, "gemv:threads=64");
  size_t size = 0;
  char *text = get_file(path.text, &size);
  assert_string_equal(
      text,
      "mini-infer tuning, format 1\n842ca134b3abd5ae\tNVIDIA H100, 132 multiprocessors\t580.95\t0.1.0\t"
      "f16, 12 "
      "layers\tdecode\t1\t4\t256\t65\t512\t13000\tup=gemv:threads=64\tattention=rows:threads=64:splits=2\n");
  free(text);
  const Tuning tuning = load(path.text, &KEY);
  const TunedStep saved = decode_step(4, "gemv:threads=64"), *found = tuning.steps;
  assert_int_equal(tuning.count, 1);
  assert_true(found->decodes && found->min_rows == 1 && found->max_rows == 4 && found->compiler == 13000);
  assert_true(found->tokens == 256 && found->min_tokens == 65 && found->max_tokens == 512);
  assert_memory_equal(found->shapes, saved.shapes, sizeof saved.shapes);
}

static void test_each_part_of_the_key_counts_and_others_lines_stay(void **state) {
  const Path path = path_in(*state, "tuning");
  TuningKey others[4] = {KEY, KEY, KEY, KEY};
  others[0].gpu[0] = others[1].driver[0] = others[2].program[0] = others[3].plan[0] = 'x';
  for (int i = 0; i < 4; i++) save(path.text, &others[i], 4, "gemv:threads=32");
  assert_int_equal(load(path.text, &KEY).count, 0);
  assert_int_equal(load(path.text, &KEY).foreign, 3);
  save(path.text, &KEY, 4, "gemv:threads=64");
  save(path.text, &KEY, 8, "gemv:threads=128");
  save(path.text, &KEY, 4, "gemv:threads=256");
  const Tuning tuning = load(path.text, &KEY);
  assert_int_equal(tuning.count, 2);
  assert_int_equal(tuning.steps[0].shapes[TUNED_UP].threads, 128);
  assert_int_equal(tuning.steps[1].shapes[TUNED_UP].threads, 256);
  for (int i = 0; i < 4; i++)
    assert_int_equal(load(path.text, &others[i]).steps[0].shapes[TUNED_UP].threads, 32);
}

static void test_plans_that_differ_have_other_names(void **state) {
  (void)state;
  Stage stage = {.kind = STAGE_LINEAR, .weight = {.format.type = DTYPE_F16, .rows = 64, .columns = 64}};
  const Plan plan = {.stages = &stage, .count = 1};
  RunnerConfig config = {.dtype = DTYPE_F16};
  TuningKey keys[6];
  tuning_name_plan(&keys[0], &plan, &config);
  stage.weight.rows = 128, tuning_name_plan(&keys[1], &plan, &config);
  stage.weight.format.type = DTYPE_I8, tuning_name_plan(&keys[2], &plan, &config);
  config.dtype = DTYPE_BF16, tuning_name_plan(&keys[3], &plan, &config);
  config.overlap = true, tuning_name_plan(&keys[4], &plan, &config);
  for (int i = 0; i < 4; i++) assert_string_not_equal(keys[i].plan, keys[i + 1].plan);
  config.max_rows = config.pages = 7, tuning_name_plan(&keys[5], &plan, &config);
  assert_string_equal(keys[4].plan, keys[5].plan);
}

static void test_no_damage_changes_a_shape(void **state) {
  const Path path = path_in(*state, "tuning");
  save(path.text, &KEY, 4, "skinny:rows=4:columns=16:threads=384:chunks=1");
  size_t size = 0;
  char *text = get_file(path.text, &size);
  for (size_t at = 0; at + 1 < size; at++) {
    const char original = text[at], changes[] = {(char)(original ^ 1), '\0', '\t', '\n', '9', '\xFF'};
    for (size_t i = 0; i <= COUNT_OF(changes); i++) {
      const bool cuts = i == COUNT_OF(changes);
      if (!cuts && (text[at] = changes[i]) == original) continue;
      put_file(path.text, text, cuts ? at : size);
      Tuning tuning;
      Error error;
      const bool read = tuning_read(&tuning, path.text, &KEY, &error);
      assert_int_equal(tuning.count, 0);
      assert_true(cuts || !read || tuning.damaged > 0);
      text[at] = original;
    }
  }
  free(text);
}

static void test_a_damaged_line_spares_the_rest_and_is_dropped(void **state) {
  const Path path = path_in(*state, "tuning");
  save(path.text, &KEY, 4, "gemv:threads=64");
  save(path.text, &KEY, 8, "gemv:threads=128");
  size_t size = 0;
  char *text = get_file(path.text, &size);
  strstr(text, "gemv:threads=64")[13] = '3';
  put_file(path.text, text, size);
  free(text);
  assert_int_equal(load(path.text, &KEY).damaged, 1);
  assert_int_equal(load(path.text, &KEY).steps[0].max_rows, 8);
  save(path.text, &KEY, 2, "gemv:threads=32");
  assert_int_equal(load(path.text, &KEY).damaged, 0);
  assert_int_equal(load(path.text, &KEY).count, 2);
}

static void test_other_files_are_refused_and_kept(void **state) {
  static const char *const cases[][2] = {{"my notes\n", "no tuning file"},
                                         {"mini-infer tuning, format 2\n", "only tuning format 1"}};
  const Path path = path_in(*state, "tuning");
  Tuning tuning;
  Error error;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    put_file(path.text, cases[i][0], strlen(cases[i][0]));
    assert_false(tuning_read(&tuning, path.text, &KEY, &error));
    assert_false(tuning_save(path.text, false, &KEY, NULL, &error));
    assert_contains(error.message, cases[i][1]);
    size_t size = 0;
    char *text = get_file(path.text, &size);
    assert_string_equal(text, cases[i][0]);
    free(text);
  }
  assert_false(tuning_save(path_in(path.text, "below").text, true, &KEY, NULL, &error));
  assert_false(tuning_save(*state, true, &KEY, NULL, &error));
  assert_contains(error.message, "found a folder");
  assert_true(tuning_save(path.text, true, &KEY, NULL, &error));
  assert_int_equal(load(path.text, &KEY).count, 0);
}

static void test_a_link_is_written_through(void **state) {
  const Path path = path_in(*state, "tuning"), link = path_in(*state, "link");
  put_file(path.text, "", 0);
  assert_int_equal(symlink(path.text, link.text), 0);
  save(link.text, &KEY, 4, "gemv:threads=64");
  assert_int_equal(load(path.text, &KEY).count, 1);
}

typedef struct {
  const char *path;
  int first, failures;
} Writer;

static void *write_and_read(void *context) {
  Writer *writer = context;
  for (int rows = writer->first; rows < writer->first + 8; rows++) {
    const TunedStep step = {.decodes = true, .min_rows = 1, .max_rows = rows};
    Tuning tuning;
    Error error;
    writer->failures += !tuning_save(writer->path, false, &KEY, &step, &error) ||
                        !tuning_read(&tuning, writer->path, &KEY, &error) || tuning.damaged > 0;
  }
  return NULL;
}

static void test_writers_at_once_lose_nothing(void **state) {
  const Path path = path_in(*state, "tuning");
  Writer writers[MAX_TUNED_STEPS / 8];
  pthread_t threads[COUNT_OF(writers)];
  for (size_t i = 0; i < COUNT_OF(writers); i++) {
    writers[i] = (Writer){path.text, 1 + 8 * (int)i, 0};
    assert_int_equal(pthread_create(&threads[i], NULL, write_and_read, &writers[i]), 0);
  }
  for (size_t i = 0; i < COUNT_OF(writers); i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < COUNT_OF(writers); i++) assert_int_equal(writers[i].failures, 0);
  assert_int_equal(load(path.text, &KEY).count, MAX_TUNED_STEPS);
  save(path.text, &KEY, 99, "gemv:threads=64");
  assert_int_equal(load(path.text, &KEY).steps[MAX_TUNED_STEPS - 1].max_rows, 99);
}

static void test_the_folder_follows_the_environment(void **state) {
  (void)state;
  static const char *const cases[][2] = {{"MINF_CACHE", "/a/tuning-1.tsv"},
                                         {"XDG_CACHE_HOME", "/a/mini-infer/tuning-1.tsv"},
                                         {"HOME", "/a/.cache/mini-infer/tuning-1.tsv"}};
  Error error;
  for (size_t i = 0; i < COUNT_OF(cases); i++) setenv(cases[i][0], "/a", 1);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char *path = tuning_path("auto", &error);
    assert_string_equal(path, cases[i][1]);
    free(path);
    setenv(cases[i][0], "", 1);
  }
  assert_null(store_path("kernels", &error));
  assert_contains(error.message, "set MINF_CACHE");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_shapes_as_text),
      TEST_IN_FOLDER(test_format_1),
      TEST_IN_FOLDER(test_each_part_of_the_key_counts_and_others_lines_stay),
      cmocka_unit_test(test_plans_that_differ_have_other_names),
      TEST_IN_FOLDER(test_no_damage_changes_a_shape),
      TEST_IN_FOLDER(test_a_damaged_line_spares_the_rest_and_is_dropped),
      TEST_IN_FOLDER(test_other_files_are_refused_and_kept),
      TEST_IN_FOLDER(test_a_link_is_written_through),
      TEST_IN_FOLDER(test_writers_at_once_lose_nothing),
      cmocka_unit_test(test_the_folder_follows_the_environment),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
