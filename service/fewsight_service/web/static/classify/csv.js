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
];
const OF_OBJECTS = ["score", "x0", "y0", "x1", "y1"];

function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

/** A frame has a row for each object, or an empty one. */
export function answersCsv(queries, correctionOf) {
  const columns = queries.some(({ prediction }) => prediction?.objects) ? [...COLUMNS, ...OF_OBJECTS] : COLUMNS;
  const answersOf = ({ error, prediction, version }) => {
    if (error) return [{ error: error.message }];
    const parts = prediction.objects?.map(({ original: [x0, y0, x1, y1], ...rest }) => ({ ...rest, x0, y0, x1, y1 }));
    return (parts ? (parts.length ? parts : [{}]) : [prediction]).map((answer) => ({ ...answer, version }));
  };
  const rows = (query) =>
    answersOf(query).map((answer) => {
      const values = { ...answer, name: query.path, your_label: correctionOf(query) };
      return columns.map((column) => cell(values[column]));
    });
  const lines = [columns, ...queries.flatMap(rows)].map((cells) => `${cells.join(",")}\r\n`);
  return new Blob(["\ufeff", ...lines], { type: "text/csv" }); // without the mark, Excel garbles accents
}
