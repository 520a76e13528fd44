/*
 * BM25 over an inverted index. Words are also split at case changes, so "readFile" matches
 * "read_file", and are compared without case, accents or plural suffixes. A prefix match has a
 * lower weight than an exact match.
 */
#include "codemode/catalog/tool_search.h"

#include "base/units.h"
#include "base/utf8.h"

#include <math.h>
#include <string.h>

constexpr double SATURATION = 1.2;  /* BM25's k1 */
constexpr double LENGTH_BIAS = 0.6; /* BM25's b */
constexpr double NAME_WEIGHT = 3.0;
constexpr double PREFIX_WEIGHT = 0.4;
constexpr size_t MIN_PREFIX_BYTES = 3;
constexpr unsigned MAX_KEYWORDS = 32;
constexpr size_t MAX_TEXT_BYTES = 4 * KiB; /* normalizing combining marks takes quadratic time */

typedef struct {
    void *document;
    double length;
} IndexEntry;

typedef struct {
    unsigned entry;
    double frequency;
} Posting;

typedef struct {
    unsigned entry;
    double score;
} SearchHit;

struct SearchIndex {
    GArray *entries;
    GHashTable *postings; /* word -> array of Posting */
    double total_length;
};

SearchIndex *search_index_new(void)
{
    SearchIndex *index = g_new0(SearchIndex, 1);
    index->entries = g_array_new(false, false, sizeof(IndexEntry));
    index->postings =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    return index;
}

void search_index_free(SearchIndex *index)
{
    g_array_unref(index->entries);
    g_hash_table_unref(index->postings);
    g_free(index);
}

/* Maps singular and plural to one stem, which need not be a word: "entity" becomes "entiti". */
static void stem_word(GString *word)
{
    if (word->len > 3 && g_str_has_suffix(word->str, "s") && !g_str_has_suffix(word->str, "ss"))
        g_string_truncate(word, word->len - 1);
    if (word->len > 3 && g_str_has_suffix(word->str, "e"))
        g_string_truncate(word, word->len - 1);
    if (word->len > 3 && g_str_has_suffix(word->str, "y"))
        word->str[word->len - 1] = 'i';
}

static void flush_word(GPtrArray *words, GString *word)
{
    if (word->len == 0)
        return;
    stem_word(word);
    g_ptr_array_add(words, g_strdup(word->str));
    g_string_truncate(word, 0);
}

static GPtrArray *split_words(const char *full_text)
{
    g_autofree char *text = g_strndup(
        full_text, utf8_get_truncated_length(full_text, strlen(full_text), MAX_TEXT_BYTES));
    GPtrArray *words = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GString) word = g_string_new(nullptr);
    g_autofree char *decomposed =
        g_str_is_ascii(text) ? nullptr : g_utf8_normalize(text, -1, G_NORMALIZE_ALL);
    gunichar previous = 0;

    for (const char *position = decomposed ? decomposed : text; *position;
         position = g_utf8_next_char(position)) {
        gunichar c = g_utf8_get_char(position);
        if (g_unichar_ismark(c))
            continue;
        /* CJK text has no spaces between words, so each wide character is indexed as one word. */
        if (!g_unichar_isalnum(c) || g_unichar_iswide(c) || g_unichar_iswide(previous) ||
            (g_unichar_isupper(c) && g_unichar_islower(previous)))
            flush_word(words, word);
        if (g_unichar_isalnum(c))
            g_string_append_unichar(word, g_unichar_tolower(c));
        previous = c;
    }
    flush_word(words, word);
    return words;
}

static double add_words(SearchIndex *index, const char *text, double weight)
{
    g_autoptr(GPtrArray) words = split_words(text);
    unsigned entry = index->entries->len;

    for (unsigned i = 0; i < words->len; i++) {
        GArray *postings = g_hash_table_lookup(index->postings, words->pdata[i]);
        if (!postings) {
            postings = g_array_new(false, false, sizeof(Posting));
            g_hash_table_insert(index->postings, g_strdup(words->pdata[i]), postings);
        }
        if (postings->len == 0 ||
            g_array_index(postings, Posting, postings->len - 1).entry != entry)
            g_array_append_vals(postings, &(Posting){.entry = entry}, 1);
        g_array_index(postings, Posting, postings->len - 1).frequency += weight;
    }
    return words->len * weight;
}

void search_index_add(SearchIndex *index, void *document, const char *name, const char *text)
{
    IndexEntry entry = {.document = document,
                        .length = add_words(index, name, NAME_WEIGHT) + add_words(index, text, 1)};
    g_array_append_val(index->entries, entry);
    index->total_length += entry.length;
}

/* Adds the BM25 term of `keyword` to the score in `hits` of each matching entry. */
static void score_keyword(SearchIndex *index, const char *keyword, SearchHit *hits)
{
    unsigned count = index->entries->len;
    g_autofree double *frequencies = g_new0(double, count);
    size_t size = strlen(keyword);
    unsigned match_count = 0;
    GHashTableIter iter;
    const char *word;
    GArray *postings;

    g_hash_table_iter_init(&iter, index->postings);
    while (g_hash_table_iter_next(&iter, (gpointer *)&word, (gpointer *)&postings)) {
        if (strncmp(word, keyword, size) != 0 || (word[size] && size < MIN_PREFIX_BYTES))
            continue;
        for (unsigned i = 0; i < postings->len; i++) {
            Posting posting = g_array_index(postings, Posting, i);
            match_count += frequencies[posting.entry] == 0;
            frequencies[posting.entry] += posting.frequency * (word[size] ? PREFIX_WEIGHT : 1);
        }
    }

    double inverse_document_frequency = log(1 + (count - match_count + 0.5) / (match_count + 0.5));
    for (unsigned i = 0; i < count; i++) {
        if (frequencies[i] == 0)
            continue;
        double length =
            g_array_index(index->entries, IndexEntry, i).length * count / index->total_length;
        double damping = SATURATION * (1 - LENGTH_BIAS + LENGTH_BIAS * length);
        hits[i].score += inverse_document_frequency * frequencies[i] / (frequencies[i] + damping);
    }
}

static int compare_hits(const void *left, const void *right)
{
    const SearchHit *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->entry < b->entry ? -1 : 1;
}

GPtrArray *search_index_query(SearchIndex *index, const char *query, size_t limit)
{
    g_autoptr(GPtrArray) keywords = split_words(query);
    g_autofree SearchHit *hits = g_new0(SearchHit, index->entries->len + 1);
    size_t hit_count = 0;

    for (unsigned i = 0; i < MIN(keywords->len, MAX_KEYWORDS); i++)
        score_keyword(index, keywords->pdata[i], hits);
    for (unsigned i = 0; i < index->entries->len; i++) {
        if (hits[i].score > 0 || keywords->len == 0)
            hits[hit_count++] = (SearchHit){.entry = i, .score = hits[i].score};
    }
    qsort(hits, hit_count, sizeof *hits, compare_hits);

    GPtrArray *documents = g_ptr_array_new();
    for (size_t i = 0; i < MIN(hit_count, limit); i++)
        g_ptr_array_add(documents,
                        g_array_index(index->entries, IndexEntry, hits[i].entry).document);
    return documents;
}
