// The formats of strings. Each pattern keeps to the forms that strict validators take too.
#include <string.h>

#include "engine/grammar/schema/compiler.h"

#define FOURS "(0[48]|[2468][048]|[13579][26])"
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURS "|" FOURS "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define COUNT "\\d{1,5}"
#define MINUTES COUNT "M(" COUNT "S)?"
#define HOURS "T(" COUNT "H(" MINUTES ")?|" MINUTES "|" COUNT "S)"
#define MONTHS COUNT "M(" COUNT "D)?"
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define WORD "[\\w%+'-]+"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9A-Fa-f]"
#define UUID(version) "^" HEX "{8}-" HEX "{4}-" #version HEX "{3}-[89ABab]" HEX "{3}-" HEX "{12}$"
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(" GROUP "(:" GROUP "){0," #most "})?"
#define ELIDED(before, after) "|(" GROUP ":){" #before "}:" GROUPS(after)
#define PATH_CHARACTER "([\\w.~!$&'()*+,;=:@-]|%" HEX HEX ")"
#define QUERY "(\\?(" PATH_CHARACTER "|[/?])*)?(#(" PATH_CHARACTER "|[/?])*)?"
#define PATH "(/" PATH_CHARACTER "*)*" QUERY
#define URI "[A-Za-z][A-Za-z0-9+.-]*:(//([\\w.~-]+(:\\d{1,5})?)?|" PATH_CHARACTER "+)" PATH
#define POINTER "(/([^~/]|~[01])*)*"
#define VARIABLE "\\w+(\\.\\w+)*(\\*|:[1-9]\\d{0,3})?"
// Of regular expressions: what every dialect takes, with groups two deep.
#define ESCAPE "\\\\[dDwWsStnr^$.*+?()[\\]{}|/\\\\]"
#define CLASS "\\[\\^?([\\w .,:;!?@#%*+=/'()]|a-z|A-Z|a-f|A-F|[01]-9|" ESCAPE ")+-?\\]"
#define QUANTIFIER "(([*+?]|\\{(\\d\\d?,?|[01],[1-9]\\d?|\\d,[1-9]\\d)\\})[?]?)?"
#define GROUPED(inner) "\\((\\?:)?" inner "\\)"
#define SEQUENCES(groups) "([|^$]|([\\w .,:;!@#%&=<>~/'\"-]|" ESCAPE "|" CLASS groups ")" QUANTIFIER ")*"
#define ANY_DATE "^\\d{4}-\\d\\d-\\d\\d"
#define ANY_UUID "^(urn:uuid:)?.{8}-.{4}-"

static const Format formats[] = {
    {"date", "^" DATE "$", 0, ANY_DATE "$"},
    {"time", "^" TIME "$", 0, "^\\d\\d?:"},
    {"date-time", "^" DATE "T" TIME "$", 0, ANY_DATE "."},
    {"duration", "^P((" COUNT "Y(" MONTHS ")?|" MONTHS "|" COUNT "D)(" HOURS ")?|" HOURS "|" COUNT "W)$", 0,
     "^[+-]?[Pp]"},
    // At this length no part can pass its own limit.
    {"email idn-email", "^" WORD "(\\." WORD ")*@([A-Za-z0-9]+(-[A-Za-z0-9]+)*\\.)+[A-Za-z]{2,}$", 68, "@"},
    {"hostname idn-hostname", "^" LABEL "(\\." LABEL ")*$", 253, "^[^@:/]*$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$", 0, "^\\d+(\\.\\d+){3}$"},
    {"ipv6",
     "^((" GROUP ":){7}" GROUP "|::" GROUPS(6) ELIDED(1, 5) ELIDED(2, 4) ELIDED(3, 3) ELIDED(4, 2)
         ELIDED(5, 1) ELIDED(6, 0) "|(" GROUP ":){7}:)$",
     0, "^" HEX "*:"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", 0, ANY_UUID},
    {"uuid1", UUID(1), 0, ANY_UUID},
    {"uuid3", UUID(3), 0, ANY_UUID},
    {"uuid4", UUID(4), 0, ANY_UUID},
    {"uuid5", UUID(5), 0, ANY_UUID},
    {"uuid6", UUID(6), 0, ANY_UUID},
    {"uuid7", UUID(7), 0, ANY_UUID},
    {"uuid8", UUID(8), 0, ANY_UUID},
    {"uri iri url", "^" URI "$", 0, "^[A-Za-z][\\w+.-]*:"},
    {"uri-reference iri-reference", "^(" URI "|([\\w.~-]+|/[\\w.~-]+)" PATH "|/?" QUERY ")$", 0, ""},
    {"json-pointer", "^" POINTER "$", 0, "^(/|$)"},
    {"relative-json-pointer", "^(0|[1-9]\\d{0,8})(#|" POINTER ")$", 0, "^\\d"},
    {"regex", "^" SEQUENCES("|" GROUPED(SEQUENCES("|" GROUPED(SEQUENCES(""))))) "$", 0, ""},
    {"uri-template", "^([\\w.~!#$&()*+,/:;=?@-]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*$",
     0, ""},
};

const Format *find_format(const char *name) {
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    for (const char *word = formats[i].names; *word; word += strspn(word, " ")) {
      const size_t length = strcspn(word, " ");
      if (strncmp(word, name, length) == 0 && !name[length]) return &formats[i];
      word += length;
    }
  }
  return NULL;
}
