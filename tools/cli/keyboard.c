#include "tools/cli/keyboard.h"

#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/common/terminal.h"

enum { PASTE_MS = 20, PATIENCE_MS = 200, HISTORY_MESSAGES = 1000, TERMINAL_LINE_BYTES = 4095 };
enum { CTRL_D = 4, NO_BYTE = -1, HUNG_UP = -2 };

// The next byte, which stays `ahead` until the caller takes it.
static int peek(int *ahead, int milliseconds) {
  if (*ahead == NO_BYTE &&
      poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, milliseconds) > 0) {
    unsigned char byte = 0;
    *ahead = read(STDIN_FILENO, &byte, 1) == 1 ? byte : HUNG_UP;
    if (*ahead == '\0') *ahead = CTRL_D;  // that is how one arrives that was typed during a reply
  }
  return *ahead;
}

// The editor's keys, with CR for a line end that sends the message and LF for one within it. Unlike the
// editor's own reader, this sees a Ctrl-C whenever it comes and whichever thread gets it.
static int read_key(EditLine *editor, wchar_t *key) {
  int *ahead = NULL;
  el_get(editor, EL_CLIENTDATA, &ahead);
  mbstate_t state = {0};
  for (size_t length = (size_t)-2; length == (size_t)-2;) {
    while (!interrupted() && peek(ahead, PATIENCE_MS) == NO_BYTE) continue;
    if (interrupted() || *ahead == HUNG_UP) return 0;
    length = mbrtowc(key, &(char){(char)*ahead}, 1, &state);
    if (length == (size_t)-1) *key = 0xFFFD;
    *ahead = NO_BYTE;
  }
  if (*key != '\r' && *key != '\n') return 1;
  const LineInfoW *line = el_wline(editor);
  const bool goes_on =
      line->cursor == line->lastchar && line->cursor > line->buffer && line->cursor[-1] == '\\';
  if (goes_on) el_deletestr(editor, 1);
  *key = goes_on || (peek(ahead, PASTE_MS) >= 0 && *ahead != CTRL_D) ? '\n' : '\r';
  return 1;
}

static unsigned char insert_line_end(EditLine *editor, wint_t key) {
  (void)key;
  return el_insertstr(editor, "\n") == 0 ? CC_REFRESH : CC_ERROR;
}

static const char *prompt(EditLine *editor) {
  (void)editor;
  return has_color(STDERR_FILENO) ? "\1\033[1m\1>\1\033[0m\1 " : "> ";  // \1 brackets what takes no room
}

void read_typed_messages(bool (*take)(void *context, char *message), void *context) {
  // In a locale without UTF-8 the editor would drop all but ASCII.
  if (!setlocale(LC_CTYPE, "C.UTF-8")) setlocale(LC_CTYPE, "");
  FILE *terminal = isatty(STDERR_FILENO) ? NULL : fopen("/dev/tty", "we");
  FILE *screen = terminal ? terminal : stderr;
  EditLine *editor = el_init("mini-infer", stdin, screen, stderr);
  History *past = history_init();
  if (!editor || !past) fail_out_of_memory();
  int ahead = NO_BYTE;
  history(past, &(HistEvent){0}, H_SETSIZE, HISTORY_MESSAGES);
  el_set(editor, EL_HIST, history, past);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_PROMPT_ESC, prompt, '\1');
  el_set(editor, EL_CLIENTDATA, &ahead);
  el_set(editor, EL_GETCFN, read_key);
  el_wset(editor, EL_ADDFN, L"insert-line-end", L"", insert_line_end);
  el_set(editor, EL_BIND, "^J", "insert-line-end", NULL);
  el_set(editor, EL_BIND, "^I", "ed-insert", NULL);
  for (bool more = true; more;) {
    catch_interrupts();
    int typed_ahead = 0;
    if (ioctl(STDIN_FILENO, FIONREAD, &typed_ahead) == 0 && typed_ahead >= TERMINAL_LINE_BYTES)
      note("the terminal cuts a line at %d bytes if it comes before the prompt", TERMINAL_LINE_BYTES);
    el_set(editor, EL_PREP_TERM, 1);  // before the prompt shows, so that no later line is cut
    const char *line = el_gets(editor, &(int){0});
    if (!line) fputs("\n", screen);
    if (interrupted()) note("Ctrl-D or /exit ends the chat");
    more = line || interrupted();
    TextBuffer message = {0};
    if (line) buffer_put(&message, line);
    if (message.length && message.bytes[message.length - 1] == '\n') buffer_cut(&message, message.length - 1);
    if (message.length && !interrupted()) {
      history(past, &(HistEvent){0}, H_ENTER, message.bytes);
      more = take(context, message.bytes);
    }
    buffer_free(&message);
  }
  el_end(editor);
  history_end(past);
  if (terminal) fclose(terminal);
}
