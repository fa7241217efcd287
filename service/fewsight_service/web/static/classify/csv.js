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

function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

export function answersCsv(queries, correctionOf) {
  const row = (query) => {
    const answer = query.error ? { error: query.error.message } : { ...query.prediction, version: query.version };
    const values = { ...answer, name: query.path, your_label: correctionOf(query) };
    return COLUMNS.map((column) => cell(values[column]));
  };
  const lines = [COLUMNS, ...queries.map(row)].map((cells) => `${cells.join(",")}\r\n`);
  return new Blob(["\ufeff", ...lines], { type: "text/csv" }); // without the mark, Excel garbles accents
}
