/*
 * A fuzz target passes arbitrary bytes to one parser and asserts invariants of the result. fuzzer.c
 * runs a target under libFuzzer; quick.c runs each briefly as a unit test.
 */
#pragma once

#include "base/json.h"
#include "io/stream.h"
#include "wire/frame.h"

#include <string.h>

typedef struct {
    const char *bytes;
    size_t length;
} Input;

#define INPUT(literal) {.bytes = (literal), .length = sizeof(literal) - 1}

/* A JSON seed, written without string escapes. */
#define JSON_INPUT(...) INPUT(#__VA_ARGS__)

/* The result borrows from `string`. */
static inline Input input_from_string(const GString *string)
{
    return (Input){.bytes = string->str, .length = string->len};
}

typedef struct {
    const char *name;
    const char *sources; /* the files under src/ whose coverage is reported, without .c */
    void fiber_fn (*check)(Input input);
    const Input *seeds;     /* terminated by an empty Input; add regression inputs here */
    const char *dictionary; /* space-separated tokens that mutations insert */
    bool is_json;           /* if set, most mutations preserve JSON syntax */
} Target;

/* Terminated by nullptr. */
extern const Target *const targets[];

/*
 * Replaces the environment, so that targets cannot reach the user's engine, registry or files. HOME
 * is a temporary directory that is removed at exit.
 */
void isolate_environment(void);

/* These consume the start of `input`. At its end, they return 0 or fewer than `length` bytes. */
uint8_t input_read_byte(Input *input);
Input input_read_bytes(Input *input, size_t length);

/* Consumes one line, and returns it without the newline. */
char *input_read_line(Input *input);

/* Consumes a frame if it is complete, or if its header declares an oversized payload. */
bool input_read_frame(Input *input, Frame *frame);

/* Consumes a chunk whose size is derived from `*split_seed`. A seed of 0 disables splitting. */
Input input_read_chunk(Input *input, uint8_t *split_seed, size_t max_length);

/* Returns a stream that reads with input_read_chunk() and appends writes to `written`, if set. */
Stream *input_stream_new(Input input, uint8_t split_seed, GString *written);

/* Returns `input` with one random mutation, or nullptr unless it is a JSON object or array. */
char *mutate_json(Input input, const char *const *dictionary, GRand *random);
