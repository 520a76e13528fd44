/* A full-text index that ranks documents by relevance to keywords. */
#pragma once

#include <glib.h>

typedef struct SearchIndex SearchIndex;

SearchIndex *search_index_new(void);
void search_index_free(SearchIndex *index);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SearchIndex, search_index_free)

/* `document` is an opaque, borrowed pointer. Words in `name` weigh more than words in `text`. */
void search_index_add(SearchIndex *index, void *document, const char *name, const char *text);

/*
 * Returns at most `limit` documents by descending score, with ties in insertion order. A `query`
 * without words matches every document.
 */
GPtrArray *search_index_query(SearchIndex *index, const char *query, size_t limit);
