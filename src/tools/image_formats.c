#include "tools/image_formats.h"

#include <glib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

/* A read past the end sets `has_failed`, and returns nullptr or 0. */
typedef struct {
    const uint8_t *position;
    size_t remaining;
    bool has_failed;
} Reader;

static const uint8_t *read_bytes(Reader *reader, size_t length)
{
    if (reader->has_failed || length > reader->remaining) {
        reader->has_failed = true;
        return nullptr;
    }
    reader->position += length;
    reader->remaining -= length;
    return reader->position - length;
}

static Reader read_slice(Reader *reader, size_t length)
{
    const uint8_t *bytes = read_bytes(reader, length);
    return (Reader){.position = bytes, .remaining = bytes ? length : 0, .has_failed = !bytes};
}

static uint32_t read_big_endian(Reader *reader, size_t length)
{
    const uint8_t *bytes = read_bytes(reader, length);
    uint32_t value = 0;
    for (size_t i = 0; bytes && i < length; i++)
        value = value << 8 | bytes[i];
    return value;
}

static uint32_t read_little_endian(Reader *reader, size_t length)
{
    const uint8_t *bytes = read_bytes(reader, length);
    uint32_t value = 0;
    for (size_t i = length; bytes && i > 0; i--)
        value = value << 8 | bytes[i - 1];
    return value;
}

static uint8_t read_byte(Reader *reader)
{
    return (uint8_t)read_big_endian(reader, 1);
}

typedef struct {
    const uint8_t *type; /* four characters */
    Reader data;
} Chunk;

static bool has_chunk_type(const Chunk *chunk, const char *type)
{
    return memcmp(chunk->type, type, 4) == 0;
}

/* PNG */

constexpr size_t PNG_SIGNATURE_BYTES = 8;
constexpr uint8_t PNG_MAX_FILTER_TYPE = 4;

typedef struct {
    uint32_t width, height;
    unsigned bits_per_pixel;
    bool needs_palette, is_interlaced;
} PngHeader;

static bool read_png_chunk(Reader *reader, Chunk *chunk)
{
    uint32_t length = read_big_endian(reader, 4);
    chunk->type = read_bytes(reader, 4);
    chunk->data = read_slice(reader, length);
    uint32_t checksum = read_big_endian(reader, 4);
    return !reader->has_failed && checksum == crc32_z(0, chunk->type, (size_t)length + 4);
}

static bool read_png_header(Reader *reader, PngHeader *header)
{
    static const struct {
        unsigned channel_count;
        unsigned bit_depths; /* the valid depths, which are powers of two, ORed together */
    } color_types[] = {
        [0] = {.channel_count = 1, .bit_depths = 1 | 2 | 4 | 8 | 16},
        [2] = {.channel_count = 3, .bit_depths = 8 | 16},
        [3] = {.channel_count = 1, .bit_depths = 1 | 2 | 4 | 8},
        [4] = {.channel_count = 2, .bit_depths = 8 | 16},
        [6] = {.channel_count = 4, .bit_depths = 8 | 16},
    };
    read_bytes(reader, PNG_SIGNATURE_BYTES);
    Chunk chunk;
    if (!read_png_chunk(reader, &chunk) || !has_chunk_type(&chunk, "IHDR"))
        return false;
    header->width = read_big_endian(&chunk.data, 4);
    header->height = read_big_endian(&chunk.data, 4);
    unsigned bit_depth = read_byte(&chunk.data);
    unsigned color_type = read_byte(&chunk.data);
    uint32_t methods = read_big_endian(&chunk.data, 3); /* compression, filter and interlace */
    if (chunk.data.has_failed || methods > 1 || color_type >= G_N_ELEMENTS(color_types))
        return false;
    header->bits_per_pixel = bit_depth * color_types[color_type].channel_count;
    header->needs_palette = color_type == 3;
    header->is_interlaced = methods == 1;
    return (bit_depth & (bit_depth - 1)) == 0 && (bit_depth & color_types[color_type].bit_depths);
}

bool image_parse_png(const uint8_t *bytes, size_t size, ImageInfo *info)
{
    Reader reader = {.position = bytes, .remaining = size};
    PngHeader header;
    if (!read_png_header(&reader, &header))
        return false;
    *info = (ImageInfo){.width = header.width, .height = header.height};
    for (Chunk chunk; read_png_chunk(&reader, &chunk);) {
        if (has_chunk_type(&chunk, "PLTE"))
            header.needs_palette = false;
        if (has_chunk_type(&chunk, "IEND"))
            return !header.needs_palette;
    }
    return false;
}

/* Fills `row` from the IDAT chunks that follow in `reader`. */
static bool inflate_png_row(z_stream *stream, Reader *reader, uint8_t *row, size_t length)
{
    stream->next_out = row;
    stream->avail_out = (uInt)length;
    for (;;) {
        int status = inflate(stream, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_BUF_ERROR)
            return status == Z_STREAM_END && stream->avail_out == 0;
        if (stream->avail_out == 0)
            return true;
        Chunk chunk;
        if (!read_png_chunk(reader, &chunk))
            return false;
        if (has_chunk_type(&chunk, "IDAT")) {
            stream->next_in = chunk.data.position;
            stream->avail_in = (uInt)chunk.data.remaining;
        }
    }
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(z_stream, inflateEnd)

bool image_verify_png_rows(const uint8_t *bytes, size_t size)
{
    /* The whole image, and then the seven passes of Adam7 interlacing. */
    static const uint8_t x_offsets[] = {0, 0, 4, 0, 2, 0, 1, 0};
    static const uint8_t y_offsets[] = {0, 0, 0, 4, 0, 2, 0, 1};
    static const uint8_t x_strides[] = {1, 8, 8, 4, 4, 2, 2, 1};
    static const uint8_t y_strides[] = {1, 8, 8, 8, 4, 4, 2, 2};

    Reader reader = {.position = bytes, .remaining = size};
    PngHeader header;
    if (!read_png_header(&reader, &header))
        return false;
    g_auto(z_stream) stream = {};
    if (inflateInit(&stream) != Z_OK)
        return false;
    g_autofree uint8_t *row = g_malloc0((size_t)header.width * header.bits_per_pixel / 8 + 2);
    size_t end_pass = header.is_interlaced ? G_N_ELEMENTS(x_offsets) : 1;
    for (size_t pass = header.is_interlaced ? 1 : 0; pass < end_pass; pass++) {
        size_t width = (header.width + x_strides[pass] - 1 - x_offsets[pass]) / x_strides[pass];
        size_t length = 1 + (width * header.bits_per_pixel + 7) / 8;
        for (size_t y = y_offsets[pass]; width > 0 && y < header.height; y += y_strides[pass]) {
            if (!inflate_png_row(&stream, &reader, row, length) || row[0] > PNG_MAX_FILTER_TYPE)
                return false;
        }
    }
    return true;
}

/* JPEG. Decoders tolerate errors in the entropy-coded data, so only the segments are checked. */

enum : uint8_t {
    JPEG_SOF_BASELINE = 0xc0,
    JPEG_SOF_PROGRESSIVE = 0xc2,
    JPEG_RST0 = 0xd0,
    JPEG_RST7 = 0xd7,
    JPEG_SOI = 0xd8,
    JPEG_EOI = 0xd9,
    JPEG_SOS = 0xda,
    JPEG_DQT = 0xdb,
    JPEG_MARKER_PREFIX = 0xff,
};

/* Skips entropy-coded data, with its stuffed bytes and restart markers. Returns 0 at the end. */
static uint8_t read_jpeg_marker(Reader *reader)
{
    for (uint8_t previous = 0; !reader->has_failed;) {
        uint8_t byte = read_byte(reader);
        bool is_restart = byte >= JPEG_RST0 && byte <= JPEG_RST7;
        if (previous == JPEG_MARKER_PREFIX && byte != 0 && byte != previous && !is_restart)
            return byte;
        previous = byte;
    }
    return 0;
}

static bool parse_jpeg_frame(Reader *segment, ImageInfo *info)
{
    uint8_t precision = read_byte(segment);
    info->height = read_big_endian(segment, 2);
    info->width = read_big_endian(segment, 2);
    size_t component_count = read_byte(segment);
    return precision == 8 && component_count > 0 && segment->remaining == 3 * component_count;
}

/* Lossless, hierarchical and arithmetic frames are not recognized; common decoders lack them. */
bool image_parse_jpeg(const uint8_t *bytes, size_t size, ImageInfo *info)
{
    Reader reader = {.position = bytes, .remaining = size};
    read_bytes(&reader, 2);
    bool has_frame = false, has_tables = false, has_scan = false;
    for (uint8_t marker; (marker = read_jpeg_marker(&reader)) != JPEG_EOI;) {
        size_t length = read_big_endian(&reader, 2);
        if (marker < JPEG_SOF_BASELINE || marker == JPEG_SOI || length < 2)
            return false;
        Reader segment = read_slice(&reader, length - 2);
        if (marker <= JPEG_SOF_PROGRESSIVE) {
            if (has_frame || !parse_jpeg_frame(&segment, info))
                return false;
            has_frame = true;
        } else if (marker == JPEG_DQT) {
            has_tables = true;
        } else if (marker == JPEG_SOS) {
            if (!has_frame || !has_tables)
                return false;
            has_scan = true;
        }
    }
    return has_scan;
}

/* GIF */

constexpr unsigned GIF_MAX_CODE_BITS = 12;

static void skip_gif_color_table(Reader *reader, uint8_t flags)
{
    if (flags & 0x80)
        read_bytes(reader, (size_t)6 << (flags & 7));
}

static GByteArray *read_gif_sub_blocks(Reader *reader)
{
    GByteArray *data = g_byte_array_new();
    for (uint8_t length; (length = read_byte(reader));) {
        Reader block = read_slice(reader, length);
        g_byte_array_append(data, block.position, (guint)block.remaining);
    }
    return data;
}

/* Returns the number of pixels that `data` encodes before its end, or before an invalid code. */
static uint64_t count_lzw_pixels(const GByteArray *data, unsigned literal_bits)
{
    const unsigned clear_code = 1U << literal_bits;
    uint16_t lengths[1U << GIF_MAX_CODE_BITS] = {};
    unsigned next_code = clear_code + 2, code_bits = literal_bits + 1, previous_length = 0;
    uint64_t pixel_count = 0;
    uint32_t buffer = 0;
    for (unsigned index = 0, buffered_bits = 0;;) {
        for (; buffered_bits < code_bits && index < data->len; buffered_bits += 8)
            buffer |= (uint32_t)data->data[index++] << buffered_bits;
        if (buffered_bits < code_bits)
            return pixel_count;
        unsigned code = buffer & ((1U << code_bits) - 1);
        buffer >>= code_bits;
        buffered_bits -= code_bits;
        if (code == clear_code) {
            next_code = clear_code + 2;
            code_bits = literal_bits + 1;
            previous_length = 0;
            continue;
        }
        if (previous_length && next_code < G_N_ELEMENTS(lengths))
            lengths[next_code++] = (uint16_t)(previous_length + 1);
        if (code == clear_code + 1 || code >= next_code)
            return pixel_count;
        previous_length = code < clear_code ? 1 : lengths[code];
        pixel_count += previous_length;
        if (next_code == 1U << code_bits && code_bits < GIF_MAX_CODE_BITS)
            code_bits++;
    }
}

/* Decoders enlarge the canvas to hold a frame, so this enlarges `info`. */
static bool parse_gif_frame(Reader *reader, ImageInfo *info)
{
    uint32_t left = read_little_endian(reader, 2);
    uint32_t top = read_little_endian(reader, 2);
    uint32_t width = read_little_endian(reader, 2);
    uint32_t height = read_little_endian(reader, 2);
    info->width = MAX(info->width, left + width);
    info->height = MAX(info->height, top + height);
    skip_gif_color_table(reader, read_byte(reader));
    unsigned literal_bits = read_byte(reader);
    if (literal_bits < 2 || literal_bits > 8)
        return false;
    g_autoptr(GByteArray) data = read_gif_sub_blocks(reader);
    return count_lzw_pixels(data, literal_bits) >= MAX((uint64_t)width * height, 1);
}

bool image_parse_gif(const uint8_t *bytes, size_t size, ImageInfo *info)
{
    Reader reader = {.position = bytes, .remaining = size};
    read_bytes(&reader, strlen("GIF89a"));
    info->width = read_little_endian(&reader, 2);
    info->height = read_little_endian(&reader, 2);
    uint8_t flags = read_byte(&reader);
    read_bytes(&reader, 2);
    skip_gif_color_table(&reader, flags);
    bool has_frame = false;
    for (uint8_t introducer; (introducer = read_byte(&reader)) != ';';) {
        if (introducer == '!') {
            read_byte(&reader);
            g_byte_array_unref(read_gif_sub_blocks(&reader));
            continue;
        }
        if (introducer != ',')
            return false;
        info->is_animated = has_frame;
        if (info->is_animated)
            return true;
        if (!parse_gif_frame(&reader, info))
            return false;
        has_frame = true;
    }
    return has_frame;
}

/* WebP. The container and the bitstream's header are checked. */

static bool parse_vp8_header(Reader *data, ImageInfo *info)
{
    uint32_t frame_tag = read_little_endian(data, 3);
    uint32_t start_code = read_big_endian(data, 3);
    info->width = read_little_endian(data, 2) & 0x3fff;
    info->height = read_little_endian(data, 2) & 0x3fff;
    bool is_key_frame = !(frame_tag & 1);
    size_t partition_bytes = frame_tag >> 5;
    return is_key_frame && start_code == 0x9d012a && partition_bytes < data->remaining;
}

static bool parse_vp8l_header(Reader *data, ImageInfo *info)
{
    uint8_t signature = read_byte(data);
    uint32_t fields = read_little_endian(data, 4);
    info->width = (fields & 0x3fff) + 1;
    info->height = (fields >> 14 & 0x3fff) + 1;
    uint32_t version = fields >> 29;
    return signature == 0x2f && version == 0 && data->remaining > 0;
}

bool image_parse_webp(const uint8_t *bytes, size_t size, ImageInfo *info)
{
    Reader file = {.position = bytes, .remaining = size};
    read_bytes(&file, strlen("RIFF"));
    Reader reader = read_slice(&file, read_little_endian(&file, 4));
    read_bytes(&reader, strlen("WEBP"));
    ImageInfo canvas = {};
    for (;;) {
        Chunk chunk = {.type = read_bytes(&reader, 4)};
        uint32_t length = read_little_endian(&reader, 4);
        chunk.data = read_slice(&reader, length);
        if (reader.has_failed)
            return false;
        read_bytes(&reader, length % 2);
        if (has_chunk_type(&chunk, "VP8X")) {
            canvas.is_animated = read_little_endian(&chunk.data, 4) & 2;
            canvas.width = read_little_endian(&chunk.data, 3) + 1;
            canvas.height = read_little_endian(&chunk.data, 3) + 1;
            *info = canvas;
            if (canvas.is_animated)
                return true;
        }
        bool is_lossless = has_chunk_type(&chunk, "VP8L");
        if (!is_lossless && !has_chunk_type(&chunk, "VP8 "))
            continue;
        if (!(is_lossless ? parse_vp8l_header : parse_vp8_header)(&chunk.data, info))
            return false;
        return !canvas.width || (canvas.width == info->width && canvas.height == info->height);
    }
}
