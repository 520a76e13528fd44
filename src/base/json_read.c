/*
 * A JSON parser that produces jansson values. jansson's parser reads strings one byte at a time,
 * and large messages consist mostly of strings. It also rejects two things that JavaScript emits:
 * lone surrogates and integers beyond 64 bits. tests/fuzz/targets/json.c checks that the two
 * parsers agree on all other input.
 */
#include "base/json.h"

#include "base/utf8.h"

#include <errno.h>
#include <math.h>
#include <string.h>

constexpr int END_OF_TEXT = -1;
constexpr gunichar REPLACEMENT_CHARACTER = 0xfffd;

typedef struct {
    const char *position, *end;
    GString *scratch; /* the keys of the open objects, then the string or number being read */
    const char *error_message; /* describes the syntax error at `position` */
    bool keeps_big_integers;
} JsonReader;

static json_t *read_value(JsonReader *reader, int depth);

static void *set_syntax_error(JsonReader *reader, const char *error_message)
{
    reader->error_message = error_message;
    return nullptr;
}

static int peek_byte(const JsonReader *reader)
{
    return reader->position < reader->end ? (unsigned char)*reader->position : END_OF_TEXT;
}

static bool consume_literal(JsonReader *reader, const char *literal)
{
    size_t length = strlen(literal);
    if ((size_t)(reader->end - reader->position) < length ||
        memcmp(reader->position, literal, length) != 0)
        return false;
    reader->position += length;
    return true;
}

static void skip_whitespace(JsonReader *reader)
{
    for (int next;
         (next = peek_byte(reader)) == ' ' || next == '\n' || next == '\r' || next == '\t';)
        reader->position++;
}

static bool consume_token(JsonReader *reader, const char *token)
{
    skip_whitespace(reader);
    return consume_literal(reader, token);
}

static bool consume_digits(JsonReader *reader)
{
    const char *start_position = reader->position;
    while (g_ascii_isdigit(peek_byte(reader)))
        reader->position++;
    return reader->position > start_position;
}

/* Consumes a \uXXXX escape, and stores its UTF-16 code unit in `*unit`. */
static bool consume_code_unit(JsonReader *reader, gunichar *unit)
{
    JsonReader lookahead = *reader;
    if (!consume_literal(&lookahead, "\\u"))
        return false;
    *unit = 0;
    for (int i = 0; i < 4; i++) {
        if (!g_ascii_isxdigit(peek_byte(&lookahead)))
            return false;
        *unit = *unit << 4 | (gunichar)g_ascii_xdigit_value(*lookahead.position++);
    }
    *reader = lookahead;
    return true;
}

/* Returns the code point that starts with `unit`, consuming the low half of a surrogate pair. */
static gunichar decode_code_point(JsonReader *reader, gunichar unit)
{
    JsonReader lookahead = *reader;
    gunichar low;
    if ((unit & 0xf800) != 0xd800)
        return unit;
    if (unit >= 0xdc00 || !consume_code_unit(&lookahead, &low) || (low & 0xfc00) != 0xdc00)
        return REPLACEMENT_CHARACTER;
    *reader = lookahead;
    return 0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff));
}

static bool read_escape(JsonReader *reader)
{
    static const char letters[] = "\"\\/bfnrt", unescaped[] = "\"\\/\b\f\n\r\t";
    const char *letter = reader->end - reader->position > 1
                             ? memchr(letters, reader->position[1], sizeof letters - 1)
                             : nullptr;
    gunichar unit;
    if (letter) {
        g_string_append_c(reader->scratch, unescaped[letter - letters]);
        reader->position += 2;
    } else if (consume_code_unit(reader, &unit)) {
        g_string_append_unichar(reader->scratch, decode_code_point(reader, unit));
    } else {
        return set_syntax_error(reader, "invalid escape; write a backslash as \\\\");
    }
    return true;
}

/* Unescapes the rest of a string into `reader->scratch`, and consumes its closing quote. */
static bool read_characters(JsonReader *reader)
{
    for (;;) {
        size_t unescaped_length =
            json_count_unescaped_bytes(reader->position, (size_t)(reader->end - reader->position));
        g_string_append_len(reader->scratch, reader->position, (gssize)unescaped_length);
        reader->position += unescaped_length;
        if (consume_literal(reader, "\""))
            return true;
        if (peek_byte(reader) != '\\')
            return set_syntax_error(reader, "unterminated string, or unescaped control character");
        if (!read_escape(reader))
            return false;
    }
}

static json_t *read_string(JsonReader *reader)
{
    JsonReader lookahead = *reader;
    const char *text = reader->position;
    size_t length = json_count_unescaped_bytes(text, (size_t)(reader->end - text));
    lookahead.position += length;
    if (consume_literal(&lookahead, "\"")) {
        *reader = lookahead;
        return json_stringn_nocheck(text, length);
    }

    GString *scratch = reader->scratch;
    size_t start = scratch->len;
    if (!read_characters(reader))
        return nullptr;
    json_t *string = json_stringn_nocheck(scratch->str + start, scratch->len - start);
    g_string_truncate(scratch, start);
    return string;
}

static json_t *read_number(JsonReader *reader)
{
    const char *start_position = reader->position;
    consume_literal(reader, "-");
    if (!consume_literal(reader, "0") && !consume_digits(reader))
        return set_syntax_error(reader, "expected a value");
    const char *end_of_integer = reader->position;
    if (consume_literal(reader, ".") && !consume_digits(reader))
        return set_syntax_error(reader, "expected a digit");
    if (consume_literal(reader, "e") || consume_literal(reader, "E")) {
        if (!consume_literal(reader, "+"))
            consume_literal(reader, "-");
        if (!consume_digits(reader))
            return set_syntax_error(reader, "expected a digit");
    }

    size_t start = reader->scratch->len;
    const char *digits =
        g_string_append_len(reader->scratch, start_position, reader->position - start_position)
            ->str +
        start;
    errno = 0;
    json_int_t integer = g_ascii_strtoll(digits, nullptr, 10);
    bool is_integer = reader->position == end_of_integer && errno == 0;
    if (!is_integer && reader->position == end_of_integer && reader->keeps_big_integers) {
        json_t *big_integer = json_new_big_integer(digits);
        g_string_truncate(reader->scratch, start);
        return big_integer;
    }
    double real = is_integer ? 0 : g_ascii_strtod(digits, nullptr);
    g_string_truncate(reader->scratch, start);
    if (isinf(real))
        return set_syntax_error(reader, "a number is too large");
    return is_integer ? json_integer(integer) : json_real(real);
}

static bool read_member(JsonReader *reader, json_t *object, int depth)
{
    GString *scratch = reader->scratch;
    size_t start = scratch->len;
    if (!consume_token(reader, "\""))
        return set_syntax_error(reader, "expected a key in double quotes");
    if (!read_characters(reader))
        return false;
    /* As a C string, a key with a NUL would be mistaken for a shorter key. */
    if (strlen(scratch->str + start) != scratch->len - start)
        return set_syntax_error(reader, "a key contains a NUL character");
    if (!consume_token(reader, ":"))
        return set_syntax_error(reader, "expected ':'");

    json_t *value = read_value(reader, depth);
    if (value)
        json_object_setn_new_nocheck(object, scratch->str + start, scratch->len - start, value);
    g_string_truncate(scratch, start);
    return value != nullptr;
}

static json_t *read_object(JsonReader *reader, int depth)
{
    g_autoptr(json_t) object = json_object();
    for (bool is_first = true; !consume_token(reader, "}"); is_first = false) {
        if (!is_first && !consume_literal(reader, ","))
            return set_syntax_error(reader, "expected ',' or '}'");
        if (!read_member(reader, object, depth))
            return nullptr;
    }
    return g_steal_pointer(&object);
}

static json_t *read_array(JsonReader *reader, int depth)
{
    g_autoptr(json_t) array = json_array();
    for (bool is_first = true; !consume_token(reader, "]"); is_first = false) {
        if (!is_first && !consume_literal(reader, ","))
            return set_syntax_error(reader, "expected ',' or ']'");
        json_t *item = read_value(reader, depth);
        if (!item)
            return nullptr;
        json_array_append_new(array, item);
    }
    return g_steal_pointer(&array);
}

static json_t *read_value(JsonReader *reader, int depth)
{
    if (++depth > JSON_MAX_DEPTH)
        return set_syntax_error(
            reader, "nesting exceeds the maximum depth of " G_STRINGIFY(JSON_MAX_DEPTH));
    skip_whitespace(reader);
    if (consume_literal(reader, "\""))
        return read_string(reader);
    if (consume_literal(reader, "{"))
        return read_object(reader, depth);
    if (consume_literal(reader, "["))
        return read_array(reader, depth);
    if (consume_literal(reader, "true"))
        return json_true();
    if (consume_literal(reader, "false"))
        return json_false();
    return consume_literal(reader, "null") ? json_null() : read_number(reader);
}

static json_t *read_document(JsonReader *reader)
{
    const char *invalid;
    /* GLib also rejects NUL, which JSON allows only as an escape. */
    if (!g_utf8_validate_len(reader->position, (size_t)(reader->end - reader->position),
                             &invalid)) {
        reader->position = invalid;
        return set_syntax_error(reader, "invalid UTF-8");
    }
    g_autoptr(json_t) value = read_value(reader, 0);
    if (!value)
        return nullptr;
    skip_whitespace(reader);
    return peek_byte(reader) == END_OF_TEXT
               ? g_steal_pointer(&value)
               : set_syntax_error(reader, "expected the end of the text");
}

static void *report_syntax_error(const JsonReader *reader, const char *text, GError **error)
{
    constexpr int MAX_QUOTED_BYTES = 20;
    size_t line = 1;
    for (; (text = memchr(text, '\n', (size_t)(reader->position - text))); text++)
        line++;
    JsonReader excerpt = *reader;
    while (excerpt.position - reader->position < MAX_QUOTED_BYTES &&
           g_ascii_isprint(peek_byte(&excerpt)))
        excerpt.position++;
    if (excerpt.position > reader->position)
        return fail_null(error, ERROR_INVALID, "line %zu: %s, at `%.*s`", line,
                         reader->error_message, (int)(excerpt.position - reader->position),
                         reader->position);
    return fail_null(error, ERROR_INVALID, "line %zu: %s%s", line, reader->error_message,
                     peek_byte(reader) == END_OF_TEXT ? ", at the end" : "");
}

size_t json_count_values(const char *text, size_t length)
{
    size_t count = 1;
    bool in_string = false;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '"')
            in_string = !in_string;
        else if (!in_string)
            count += text[i] == ',' || text[i] == '[' || text[i] == '{';
        else if (text[i] == '\\')
            i++;
        else
            i += json_count_unescaped_bytes(text + i + 1, length - i - 1);
    }
    return count;
}

static json_t *parse_text(const char *text, size_t length, bool keeps_big_integers, GError **error)
{
    if (length >= JSON_MAX_VALUES && json_count_values(text, length) > JSON_MAX_VALUES)
        return fail_null(error, ERROR_LIMIT,
                         "the document exceeds the limit of %d JSON values; send smaller documents",
                         JSON_MAX_VALUES);

    text = utf8_skip_bom(text ? text : "", &length);
    g_autoptr(GString) scratch = g_string_new(nullptr);
    JsonReader reader = {.position = text,
                         .end = text + length,
                         .scratch = scratch,
                         .keeps_big_integers = keeps_big_integers};
    json_t *value = read_document(&reader);
    return value ? value : report_syntax_error(&reader, text, error);
}

json_t *json_parse(const char *text, size_t length, GError **error)
{
    return parse_text(text, length, false, error);
}

json_t *json_parse_exact(const char *text, size_t length, GError **error)
{
    return parse_text(text, length, true, error);
}
