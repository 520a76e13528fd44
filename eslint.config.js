import js from '@eslint/js';
import globals from 'globals';

export default [
    { ignores: ['build/'] },
    js.configs.recommended,
    {
        languageOptions: { globals: globals.nodeBuiltin },
        linterOptions: { reportUnusedDisableDirectives: 'error' },
        rules: {
            eqeqeq: ['error', 'smart'],
            'no-var': 'error',
            'prefer-const': 'error',
        },
    },
    { files: ['**/*.cjs'], languageOptions: { globals: globals.node } },
    {
        files: ['images/isolate/**/*.js'],
        languageOptions: { sourceType: 'commonjs', globals: { __dirname: 'readonly' } },
    },
];
