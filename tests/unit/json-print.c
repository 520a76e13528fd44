#include "base/json.h"

#include <string.h>

static void test_compact_json_round_trip(void)
{
    static const char text[] = "{\"a\\\"\":[19.99,0.30000000000000004,1e+300,-7,true,false,null],"
                               "\"\":{},\"b\":[\"\",\"é😀/\\\\\\n\\u0000\\u001f\",[]]}";
    g_autoptr(json_t) value = json_parse(text, strlen(text), nullptr);
    g_autofree char *printed = json_print(value);
    g_assert_cmpstr(printed, ==, text);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/json/compact-json-round-trip", test_compact_json_round_trip);
    return g_test_run();
}
