// Help, the man page, completions and suggestions.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createCli, createTempTree } from '../harness/cli.js';
import { fileScope } from '../harness/index.js';

const cli = createCli(fileScope, { SANDPIT_POOL_SIZE: '0' });
const overview = await cli.getOutput(['--help']);
const commands = overview.match(/(?<=^ {2})[a-z]+/gm);

test('every command has help, with examples', async () => {
    const expectedCommands = 'run up exec shell cp logs ls stop doctor prune shutdown mcp'.split(
        ' ',
    );
    assert.deepEqual(
        expectedCommands.filter((name) => !commands.includes(name)),
        [],
    );
    for (const name of commands) {
        const help = await cli.getOutput([name, '--help']);
        assert.match(help, new RegExp(`^Usage: sandpit ${name}[^]*Examples:[^]*sandpit ${name}`));
        assert.equal(await cli.getOutput(['help', name]), help);
    }
    assert.match(await cli.getOutput(['--version']), /^sandpit \d+\.\d+\.\d+$/);
});

test('the man page renders without warnings, and has every command', async () => {
    const job = await cli.runBash('sandpit manual | groff -man -ww -Tascii -P-cbou');
    assert.equal(job.stderr, '');
    for (const name of commands)
        assert.match(job.assertOk(), new RegExp(`^ {3}sandpit ${name}`, 'm'));
    assert.match(job.assertOk(), /--dep NAME\[@RANGE\][^]*SANDPIT_NETWORK/);
});

test('a usage error prints a suggestion', async (t) => {
    const cwd = createTempTree(t, { 'app.js': '' });
    for (const [line, expected] of Object.entries({
        rnu: /did you mean `sandpit run`/,
        'app.js': /did you mean `sandpit run app\.js`/,
        '--verison': /did you mean `sandpit --version`/,
        'manager x': /starts it automatically/,
        '--memory 1g run app.js': /flags go after the command/,
        'help exce': /did you mean `sandpit exec`/,
        'run --timout 1s app.js': /did you mean --timeout/,
        'run --netwrok=none app.js': /did you mean --network/,
        'run app.js --verbose': /script's own flags after --/,
        'run --out': /--out needs a value/,
        'ls --json=1': /--json takes no value/,
        'exec dev': /too few arguments; usage: sandpit exec ID/,
        'completion csh': /choose bash, zsh or fish/,
    })) {
        (await cli.runCommand(line.split(' '), { cwd })).assertFailed(expected);
    }
});

const SHELLS = {
    bash: ['bash --norc', 'source <(sandpit completion bash)'],
    zsh: ['zsh -f', 'autoload compinit; compinit -uD; source <(sandpit completion zsh)'],
    fish: ['fish --no-config --private', 'sandpit completion fish | source'],
};

test('Tab completes commands, flags, files and sandboxes', async (t) => {
    await cli.getOutput(['up', '--name', 'playground']);
    for (const [name, [shell, loadCompletion]] of Object.entries(SHELLS)) {
        await t.test(name, async (t) => {
            const cwd = createTempTree(t, { 'program.js': '' });
            const env = { XDG_DATA_HOME: cwd, HISTFILE: '' };
            const terminal = cli.startTerminal(`exec ${shell}`, { cwd, env });
            terminal.sendKeys(`${loadCompletion}; printf '<%s>' loaded\r`);
            await terminal.waitForOutput(/<loaded>/);

            for (const [typed, completed] of Object.entries({
                shu: 'shutdown',
                'run --inc': 'run --include',
                'run --netw': 'run --network',
                'run prog': 'run program.js',
                'exec play': 'exec playground',
                'cp play': 'cp playground:',
                'completion fi': 'completion fish',
                'help doc': 'help doctor',
            })) {
                // Ctrl-A moves to the start of the line, so that printf prints the completed
                // arguments.
                terminal.sendKeys(`sandpit ${typed}\t\x01printf '<%s>\\n' \r`);
                const [, printedArguments] = await terminal.waitForOutput(
                    /<sandpit>\r\n((?:<.*>\r\n)+)[^<]/,
                );
                assert.equal(printedArguments.match(/(?<=<).*(?=>)/g).join(' '), completed);
            }
            terminal.sendKeys('exit\r');
            (await terminal.ended).assertOk();
        });
    }
});
