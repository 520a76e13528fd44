// Draws the README's chart: Sandpit's time for each benchmark, relative to its baseline's.

const [WIDTH, MARGIN, MAX_BAR_WIDTH, ROW_HEIGHT, HEADER_HEIGHT] = [760, 20, 500, 64, 40];
const [TEXT_COLOR, GREY, BLUE] = ['#1f2328', '#c8ced4', '#0969da'];

const formatNumber = (n) => Number(n.toPrecision(n < 10 ? 2 : 3)).toLocaleString('en');

const drawText = (x, y, content, style = '') => `<text x="${x}" y="${y}"${style}>${content}</text>`;

function drawBar(y, fraction, color, content) {
    const width = Math.round(fraction * MAX_BAR_WIDTH);
    return [
        `<rect x="${MARGIN}" y="${y}" width="${width}" height="14" rx="2" fill="${color}"/>`,
        drawText(MARGIN + width + 8, y + 12, content),
    ];
}

function drawRow({ label, baselineLabel, sandpitMedian, baselineMedian }, index) {
    const y = HEADER_HEIGHT + index * ROW_HEIGHT;
    const maxMedian = Math.max(sandpitMedian, baselineMedian);
    return [
        drawText(MARGIN, y + 14, label, ' font-weight="bold"'),
        ...drawBar(
            y + 21,
            sandpitMedian / maxMedian,
            BLUE,
            `${formatNumber(sandpitMedian)} ms, ${formatNumber(baselineMedian / sandpitMedian)}× as fast`,
        ),
        ...drawBar(
            y + 38,
            baselineMedian / maxMedian,
            GREY,
            `${formatNumber(baselineMedian)} ms, ${baselineLabel}`,
        ),
    ];
}

/**
 * Returns an SVG of the rows `{ label, baselineLabel, sandpitMedian, baselineMedian }`, best ratio
 * first.
 */
export function drawChart(rows) {
    const height = HEADER_HEIGHT + rows.length * ROW_HEIGHT + 4;
    return [
        `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}"`,
        ` viewBox="0 0 ${WIDTH} ${height}" font-family="sans-serif" font-size="13" fill="${TEXT_COLOR}">`,
        `<rect width="100%" height="100%" rx="6" fill="#fff"/>`,
        drawText(
            MARGIN,
            26,
            'Median time: Sandpit in blue, and its baseline in the same run in grey',
        ),
        ...rows
            .toSorted(
                (a, b) => a.sandpitMedian / a.baselineMedian - b.sandpitMedian / b.baselineMedian,
            )
            .flatMap(drawRow),
        '</svg>\n',
    ].join('\n');
}
