// Answers as CSV, with the command line's columns and its care for spreadsheets.

const FORMULA = /^\s*[=+\-@＝＋－＠]|^[\t\r]/;
const COLUMNS = [
  "name",
  "label",
  "confidence",
  "unknown",
  "familiarity",
  "error",
  "anomaly",
  "accepted",
  "version",
  "your_label",
  "decision",
  "old",
];
const EDGES = ["x0", "y0", "x1", "y1"];

function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

/** A frame has a row for each of its objects. */
export function answersCsv(queries, batch) {
  const hasObjects = queries.some(({ prediction }) => prediction?.objects);
  const columns = [...COLUMNS, ...(hasObjects ? ["score", ...EDGES] : [])];
  const rows = (query) => {
    const { path: name, error, prediction, version } = query;
    const own = error ? { error: error.message } : { version, old: batch.isOld(query) };
    const answers = prediction?.objects?.length ? prediction.objects : [prediction];
    return answers.map((answer) => {
      const edges = Object.fromEntries(EDGES.map((edge, place) => [edge, answer?.box?.[place]]));
      const values = { ...answer, ...edges, ...own, name, your_label: batch.exampleOf(query)?.label };
      return columns.map((column) => cell(values[column]));
    });
  };
  const lines = [columns, ...queries.flatMap(rows)].map((cells) => `${cells.join(",")}\r\n`);
  return new Blob(["\ufeff", ...lines], { type: "text/csv" }); // without the mark, Excel garbles accents
}
