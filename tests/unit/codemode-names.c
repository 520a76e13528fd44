/* Tool name generation and keyword search. */
#include "codemode/catalog/syntax.h"
#include "codemode/catalog/tool_search.h"

static void test_camel_case(void)
{
    static const char *const pairs[][2] = {
        {"fs.read_file", "fsReadFile"}, {"inv.get-item", "invGetItem"},
        {"AWS.LIST_ALL", "awsListAll"}, {"GitHub.getURL", "gitHubGetURL"},
        {"météo.été", "meteoEte"},      {"1password.get", "tool1passwordGet"},
        {"天気.予報", "tool"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        g_autofree char *name = syntax_to_camel_case(pairs[i][0]);
        g_assert_cmpstr(name, ==, pairs[i][1]);
    }
}

static void test_reserved_names_are_unique(void)
{
    g_autoptr(GHashTable) used_names = syntax_names_new();
    const char *first = syntax_reserve_name(used_names, "a");
    g_assert_cmpstr(syntax_reserve_name(used_names, "a3"), ==, "a3");
    g_assert_cmpstr(syntax_reserve_name(used_names, "a"), ==, "a2");
    g_assert_cmpstr(syntax_reserve_name(used_names, "a"), ==, "a4");
    g_assert_cmpstr(syntax_reserve_name(used_names, "a2"), ==, "a22");
    g_assert_cmpstr(first, ==, "a");
}

static void assert_ranking(const char *query, size_t limit, const char *expected)
{
    static const char *const documents[][2] = {
        {"mail.send", "Sends a message, with a file if need be."},
        {"fs.read_file", "Returns the contents."},
        {"fs.listDirectories", "Lists entries."},
        {"memory.create_entities", "Crée des entités."},
        {"weather.get", "天気を調べる"},
    };
    g_autoptr(SearchIndex) index = search_index_new();
    for (size_t i = 0; i < G_N_ELEMENTS(documents); i++)
        search_index_add(index, (void *)documents[i][0], documents[i][0], documents[i][1]);

    g_autoptr(GPtrArray) found = search_index_query(index, query, limit);
    g_ptr_array_add(found, nullptr);
    g_autofree char *names = g_strjoinv(" ", (char **)found->pdata);
    g_assert_cmpstr(names, ==, expected);
}

static void test_search_ranking(void)
{
    assert_ranking("file", 9, "fs.read_file mail.send");
    assert_ranking("send a file", 9, "mail.send fs.read_file");
    assert_ranking("file", 1, "fs.read_file");
    assert_ranking("", 2, "mail.send fs.read_file");
    assert_ranking("zebra", 9, "");
}

static void test_search_normalizes_words(void)
{
    assert_ranking("readFiles", 1, "fs.read_file");
    assert_ranking("DIRECTORY", 9, "fs.listDirectories");
    assert_ranking("dir", 9, "fs.listDirectories");
    assert_ranking("entity", 9, "memory.create_entities");
    assert_ranking("entites", 9, "memory.create_entities");
    assert_ranking("天気", 9, "weather.get");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/catalog/camel-case", test_camel_case);
    g_test_add_func("/catalog/reserved-names-are-unique", test_reserved_names_are_unique);
    g_test_add_func("/catalog/search-ranking", test_search_ranking);
    g_test_add_func("/catalog/search-normalizes-words", test_search_normalizes_words);
    return g_test_run();
}
