/* Checks that the table in docs/settings.md matches `settings_table`. */
#include "base/settings.h"

#include <string.h>

static void test_every_setting_is_documented(void)
{
    g_autofree char *page = nullptr;
    g_assert_true(g_file_get_contents("docs/settings.md", &page, nullptr, nullptr));
    for (const Setting *setting = settings_table; setting->env; setting++) {
        bool has_default = setting->default_value && *setting->default_value;
        g_autofree char *row = g_strdup_printf("| `%s` | `--%s` | `%s` |%s%s", setting->env,
                                               setting->flag, setting->key, has_default ? " `" : "",
                                               has_default ? setting->default_value : "");
        if (!strstr(page, row))
            g_test_fail_printf("docs/settings.md has no row that starts with %s", row);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/docs/every-setting-is-documented", test_every_setting_is_documented);
    return g_test_run();
}
