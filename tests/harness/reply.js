// Parses a tool result by its documented headings.

import assert from 'node:assert/strict';

export class Reply {
    constructor(result) {
        this.result = result;
        this.content = result.content;
        this.isError = result.isError === true;
        this.texts = this.getBlocks('text').map((block) => block.text);
        this.text = this.texts.join('\n');

        this.stdout = this.#getSection('Node.js process output:\n');
        this.stderr = this.#getSection('Standard error:\n');
        this.cause = this.#getSection('Error during execution: ');
    }

    #getSection(heading) {
        return this.texts.find((text) => text.startsWith(heading))?.slice(heading.length);
    }

    getBlocks(type) {
        return this.content.filter((block) => block.type === type);
    }

    /** Asserts success, and returns the reply. */
    assertOk() {
        assert.ok(!this.isError, `the call failed:\n${this.text.slice(0, 4000)}`);
        return this;
    }

    /** Asserts a failure whose cause matches all `patterns`, and returns the reply. */
    assertFailed(...patterns) {
        assert.ok(this.isError, `the call should have failed:\n${this.text.slice(0, 4000)}`);
        for (const pattern of patterns) assert.match(this.cause ?? this.text, pattern);
        return this;
    }

    /** The script's stdout, or else the first text block, parsed as JSON. */
    get json() {
        return JSON.parse(this.stdout ?? this.texts[0]);
    }

    get telemetry() {
        return JSON.parse(this.#getSection('Telemetry:\n'));
    }

    get url() {
        return this.text.match(/ is at (https?:\S+)/)?.[1];
    }

    /** The changed files, as `{ 'a.txt': 'created' }`. Paths in ./files are relative to it. */
    get changes() {
        const list = this.#getSection('List of changed files:\n') ?? '';
        const lines = list.matchAll(/^- (.+) was (created|updated|deleted)(?: in \.\/files)?$/gm);
        return Object.fromEntries([...lines].map(([, path, change]) => [path, change]));
    }

    /** The paths in the notice of deletions in FILES_DIR, sorted. */
    get deletions() {
        const list = this.#getSection('Deleted in FILES_DIR during this call:\n') ?? '';
        return [...list.matchAll(/^- (.+) was deleted$/gm)].map(([, path]) => path).sort();
    }

    /** The embedded resources and the resource links, in order. */
    get files() {
        return this.content.map((block) => block.resource ?? block).filter(({ uri }) => uri);
    }

    getFile(path) {
        const resource = this.files.find(({ uri }) => decodeURIComponent(uri).endsWith(`/${path}`));
        assert.ok(resource, `no resource for ${path} in:\n${this.text.slice(0, 4000)}`);
        return resource;
    }

    /** The size of the serialized result. */
    get bytes() {
        return Buffer.byteLength(JSON.stringify(this.result));
    }
}

/** Returns the bytes of an embedded resource or of a `resources/read` item. */
export const getResourceBytes = ({ text, blob }) =>
    text === undefined ? Buffer.from(blob, 'base64') : Buffer.from(text);
