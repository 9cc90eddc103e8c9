#include "tools/cli/keyboard.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "tools/common/terminal.h"

enum {
  LINE_BYTES = 4096,  // Linux drops what is typed past this on one line
  PASTE_MS = 20,      // text that follows a line this soon belongs to it
  PATIENCE_MS = 200,
};

static bool has_input(int milliseconds) {
  return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, milliseconds) > 0;
}

// Returns how many bytes it added: 0 at the input's end.
static size_t read_some(TextBuffer *text) {
  const ssize_t count = read(STDIN_FILENO, buffer_reserve(text, LINE_BYTES), LINE_BYTES);
  if (count < 0 && errno != EINTR && errno != EIO) fail("cannot read the terminal: %s", strerror(errno));
  buffer_cut(text, text->length + (count > 0 ? (size_t)count : 0));
  return count > 0 ? (size_t)count : 0;
}

// Outside its line mode the terminal also hands over a last line that has no end yet.
static void read_rest_of_paste(TextBuffer *message) {
  struct termios lines;
  if (tcgetattr(STDIN_FILENO, &lines) != 0) return;
  struct termios bytes = lines;
  bytes.c_lflag &= ~(tcflag_t)ICANON;
  bytes.c_cc[VMIN] = 1;
  bytes.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &bytes);
  for (bool more = true; more;) more = has_input(PASTE_MS) && read_some(message);
  tcsetattr(STDIN_FILENO, TCSANOW, &lines);
}

static bool drop_ending(TextBuffer *text, const char *ending) {
  const size_t length = strlen(ending);
  const bool found = text->length >= length && !memcmp(text->bytes + text->length - length, ending, length);
  if (found) buffer_cut(text, text->length - length);
  return found;
}

typedef enum { TYPED_MESSAGE, TYPED_NOTHING, TYPED_END } Typed;

static Typed read_lines(Keyboard *keyboard) {
  TextBuffer *message = &keyboard->message;
  for (bool too_long = false;;) {
    while (!interrupted() && !has_input(PATIENCE_MS)) continue;
    const size_t count = interrupted() ? 0 : read_some(message);
    if (count) read_rest_of_paste(message);
    // That is how a Ctrl-D that was typed ahead arrives.
    keyboard->ended = count && message->bytes[message->length - 1] == '\0';
    if (keyboard->ended) buffer_cut(message, message->length - 1);
    too_long |= count == LINE_BYTES;
    if (!count) fputs("\n", stderr);
    if (interrupted()) {
      note("Ctrl-D or /exit ends the chat");
      return TYPED_NOTHING;
    }
    if (!count && !message->length) return TYPED_END;
    if (!keyboard->ended && drop_ending(message, "\\\n")) {
      buffer_put(message, "\n");
      fputs("  ", stderr);
    } else if (drop_ending(message, "\n") || !count || keyboard->ended) {
      if (too_long)
        note("not sent: the terminal cuts a line at %d bytes; paste shorter lines, or use --file",
             LINE_BYTES - 1);
      return too_long || !message->length ? TYPED_NOTHING : TYPED_MESSAGE;
    }
  }
}

bool read_typed_message(Keyboard *keyboard) {
  Typed typed = TYPED_NOTHING;
  while (typed == TYPED_NOTHING && !keyboard->ended) {
    catch_interrupts();
    buffer_cut(&keyboard->message, 0);
    fputs(has_color(STDERR_FILENO) ? "\033[1m>\033[0m " : "> ", stderr);
    typed = read_lines(keyboard);
  }
  return typed == TYPED_MESSAGE;
}
