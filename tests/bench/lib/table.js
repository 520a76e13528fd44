// Prints the results, one row at a time.

/** A target has a label, and a predicate on the two medians and their ratio. */
export const requireSpeedup = (n) => ({ label: `${n}×`, isMet: ({ ratio }) => ratio >= n });
export const requireBelow = (n) => ({
    label: `< ${n}`,
    isMet: ({ sandpitMedian }) => sandpitMedian < n,
});
export const requireAtLeast = (n) => ({
    label: `≥ ${n}`,
    isMet: ({ sandpitMedian }) => sandpitMedian >= n,
});
export const requireMaxSlowdown = (n) => ({
    label: `≤ ${n}×t`,
    isMet: ({ sandpitMedian, baselineMedian }) => sandpitMedian <= n * baselineMedian,
});
export const requireMaxOverhead = (n) => ({
    label: `< +${n}`,
    isMet: ({ sandpitMedian, baselineMedian }) => sandpitMedian - baselineMedian < n,
});

const COLUMN_WIDTHS = [-56, -8, 8, 8, 9, 8, 7, 7, -6];

function getQuantile(samples, q) {
    const sorted = samples.toSorted((a, b) => a - b);
    const position = (sorted.length - 1) * q;
    const [below, above] = [sorted[Math.floor(position)], sorted[Math.ceil(position)]];
    return below + (above - below) * (position % 1);
}

export const getMedian = (samples) => getQuantile(samples, 0.5);

const formatNumber = (n) => (n >= 100 ? n.toFixed(0) : n.toPrecision(3));

function summarizeSamples(samples) {
    if (!samples) return ['', ''];
    return [
        formatNumber(getMedian(samples)),
        samples.length > 1 ? formatNumber(getQuantile(samples, 0.95)) : '',
    ];
}

function printRow(cells) {
    const padCell = (cell, width) => (width < 0 ? cell.padEnd(-width) : cell.padStart(width));
    const padded = cells.map((cell, i) => padCell(cell, COLUMN_WIDTHS[i]));
    console.log(padded.join(' ').trimEnd());
}

export class Table {
    /** The rows that were reported with a `chart`. */
    chartRows = [];

    constructor(title) {
        console.log();
        printRow([
            title.toUpperCase(),
            'unit',
            'median',
            'p95',
            'baseline',
            'p95',
            'ratio',
            'target',
        ]);
    }

    /**
     * `sandpit` and `baseline` are lists of samples. Higher is better if `unit` ends in "/s", and
     * lower otherwise; a ratio above 1 always favours Sandpit. `chart` has the `label` and
     * `baselineLabel` for the README's chart.
     */
    report(label, { sandpit, baseline, unit = 'ms', target, chart }) {
        const [sandpitMedian, baselineMedian] = [
            getMedian(sandpit),
            baseline && getMedian(baseline),
        ];
        const ratio = unit.endsWith('/s')
            ? sandpitMedian / baselineMedian
            : baselineMedian / sandpitMedian;
        if (chart) this.chartRows.push({ ...chart, sandpitMedian, baselineMedian });
        printRow([
            label,
            unit,
            ...summarizeSamples(sandpit),
            ...summarizeSamples(baseline),
            baseline ? `${formatNumber(ratio)}×` : '',
            ...(target
                ? [
                      target.label,
                      target.isMet({ sandpitMedian, baselineMedian, ratio }) ? 'met' : 'MISSED',
                  ]
                : []),
        ]);
    }
}
