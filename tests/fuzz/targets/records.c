/* A process stream: output arrives complete and in order, and a malformed EXIT is an error. */
#include "../lib/target.h"

#include "agent_client/process.h"

typedef struct {
    ProcessOutput output;
    GString *text;
} RecordedOutput;

static void append_record(GString *text, uint8_t type, Input bytes)
{
    g_string_append_printf(text, "%u %zu:", type, bytes.length);
    g_string_append_len(text, bytes.bytes, (gssize)bytes.length);
}

static bool fiber_fn record_output(ProcessOutput *output, uint8_t type, const char *bytes,
                                   size_t length, Scope *, GError **)
{
    append_record(((RecordedOutput *)output)->text, type,
                  (Input){.bytes = bytes, .length = length});
    return true;
}

static void fiber_fn check_process_records(Input input)
{
    uint8_t split_pattern = input_read_byte(&input);
    g_autoptr(GString) expected = g_string_new(nullptr), actual = g_string_new(nullptr);
    g_autoptr(Process) process = records_new(input_stream_new(input, split_pattern, nullptr));
    g_autoptr(GError) error = nullptr;
    ProcessOutcome outcome;
    RecordedOutput recorded = {.output.write = record_output, .text = actual};
    bool has_outcome =
        process_wait(process, &recorded.output, NO_TIMEOUT, &outcome, nullptr, &error);

    Frame last;
    bool has_last;
    while ((has_last = input_read_frame(&input, &last) && last.length <= FRAME_MAX_PAYLOAD) &&
           last.type >= RECORD_CONTROL && last.type <= RECORD_STDERR)
        append_record(expected, last.type, (Input){.bytes = last.payload, .length = last.length});
    bool has_exit = has_last && last.type == RECORD_EXIT && last.length == sizeof(ExitStatus);

    g_assert_true(g_string_equal(actual, expected));
    g_assert_true(has_outcome == (has_exit || (has_last && last.type == RECORD_LISTENING)));
    g_assert_true(has_outcome == !error);
    g_assert_true(!has_exit || memcmp(&outcome.exit, last.payload, last.length) == 0);
}

static const Input seeds[] = {
    INPUT("\3\0\0\0\0\3\0\0\11out\0\0\0\0\3\0\0\12err\0\0\0\0\14\0\0\14\1\0\0\0\0\0\0\0\2\0\0\0"),
    INPUT("\0\0\0\0\0\1\0\0\10c\0\0\0\0\0\0\0\13"),
    INPUT("\1\2\0\0\0\7\0\0\1missing"),
    {},
};

const Target target_records = {
    .name = "records",
    .sources = "io/records agent_client/process",
    .check = check_process_records,
    .seeds = seeds,
    .dictionary = "\10 \11 \12 \13 \14",
};
