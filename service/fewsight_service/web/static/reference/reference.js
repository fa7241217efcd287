// The API reference, drawn from the service's own OpenAPI document.

import { fill, h } from "../ui/dom.js";

const METHODS = ["get", "post", "put", "patch", "delete"];
const BOUNDS = {
  minimum: "at least",
  exclusiveMinimum: "above",
  maximum: "at most",
  exclusiveMaximum: "under",
  minLength: "shortest",
  maxLength: "longest",
  minItems: "fewest items",
  maxItems: "most items",
  pattern: "matches",
  default: "default",
};

/** The little Markdown that descriptions use: paragraphs, `code` and fenced blocks. */
function prose(text = "") {
  const inline = (paragraph) => paragraph.split("`").map((run, index) => (index % 2 ? h("code", run) : run));
  const paragraphs = (block) => block.split(/\n\s*\n/).filter((one) => one.trim());
  return text
    .split(/^```.*$/m)
    .map((block, index) => (index % 2 ? h("pre", block.trim()) : paragraphs(block).map((one) => h("p", inline(one)))));
}

const joined = (items, separator) => items.map((item, index) => [index > 0 && separator, item]);

function type(schema = {}) {
  const alternatives = schema.anyOf ?? schema.oneOf;
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return h("a", { href: `#schema-${name}` }, name);
  }
  if (alternatives) return joined(alternatives.map(type), " or ");
  if (schema.enum || "const" in schema) return (schema.enum ?? [schema.const]).map(literal).join(" or ");
  if (schema.items) return ["list of ", type(schema.items)];
  if (typeof schema.additionalProperties === "object") return ["names to ", type(schema.additionalProperties)];
  if (schema.format === "binary" || schema.contentMediaType) return "bytes";
  return schema.format ?? [schema.type ?? "anything"].flat().join(" or ");
}

const literal = (value) => JSON.stringify(value);

function bounds(schema = {}) {
  const all = Object.assign({}, ...(schema.anyOf ?? []), schema);
  const given = Object.keys(BOUNDS).filter((key) => all[key] != null);
  return (
    given.length > 0 &&
    h(
      "p.muted",
      joined(
        given.map((key) => [BOUNDS[key], " ", literal(all[key])]),
        ", ",
      ),
    )
  );
}

function table(title, rows) {
  const row = ([name, kind, about]) => h("tr", h("th", { scope: "row" }, name), h("td", kind), h("td", about));
  return rows.length > 0 && h("table", title && h("caption", title), h("tbody", rows.map(row)));
}

function fieldRow({ name, required, schema, description }) {
  return [
    [h("code", name), required && h("span.required", "required")],
    type(schema),
    [prose(description ?? schema?.description), bounds(schema)],
  ];
}

function fields({ properties = {}, required = [] }) {
  const row = ([name, schema]) => fieldRow({ name, schema, required: required.includes(name) });
  return table(null, Object.entries(properties).map(row));
}

function operation({ id, method, path, summary, description, parameters = [], requestBody, responses, ...rest }) {
  const body = ([media, { schema = {} }]) => [
    h("code", media),
    type(schema),
    [prose(schema.description), fields(schema)],
  ];
  const response = ([status, { description: about, content = {}, headers = {} }]) => [
    h("code", status),
    joined(
      Object.entries(content).map(([media, { schema }]) => (schema?.$ref ? type(schema) : media)),
      ", ",
    ),
    [prose(about), Object.keys(headers).map((name) => h("p.muted", "Header: ", h("code", name)))],
  ];
  return h(
    "section.card",
    { id },
    h("header", h("h2", summary), h("p.route", verb(method), h("code", path))),
    h("div.prose", prose(description)),
    rest["x-codeSamples"].map(({ source }) => h("pre", { "aria-label": "Example" }, source)),
    table("Parameters", parameters.map(fieldRow)),
    h("div.prose", prose(requestBody?.description)),
    table("Body", Object.entries(requestBody?.content ?? {}).map(body)),
    table("Responses", Object.entries(responses).map(response)),
  );
}

const verb = (method) => h(`span.verb.${method}`, method.toUpperCase());

function reference({ info, paths, tags = [], components = {} }) {
  const operations = Object.entries(paths).flatMap(([path, item]) =>
    METHODS.filter((method) => item[method]).map((method) => {
      return { ...item[method], method, path, id: `${method}${path}`.replace(/\W+/g, "-") };
    }),
  );
  const link = ({ id, method, path, summary }) => h("a", { href: `#${id}`, title: path }, verb(method), summary);
  const rank = (route) => tags.findIndex(({ name }) => name === route.tags?.[0]);
  operations.sort((one, other) => rank(one) - rank(other));
  const groups = Map.groupBy(operations, (route) => route.tags?.[0] ?? "Routes");
  const schema = ([name, definition]) =>
    h(
      "section.card",
      { id: `schema-${name}` },
      h("h3", name),
      h("div.prose", prose(definition.description)),
      fields(definition) || h("p", type(definition)),
    );
  const security = Object.values(components.securitySchemes ?? {}).map(({ description = "" }) =>
    prose(`\`Authorization: Bearer KEY\`: ${description}`),
  );
  return [
    h(
      "nav",
      { "aria-label": "Routes" },
      [...groups].map(([tag, members]) => [h("h3", tag), members.map(link)]),
    ),
    h(
      "div.reference",
      h(
        "header.prose",
        h("h1", `${info.title} API `, h("small.muted", info.version)),
        prose(info.description),
        security,
      ),
      [...groups.values()].flat().map(operation),
      h("h2", "Schemas"),
      Object.entries(components.schemas ?? {}).map(schema),
    ),
  ];
}

const main = document.querySelector("main");
try {
  fill(main, reference(await (await fetch("openapi.json")).json()));
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
} catch (error) {
  fill(main, h("p.error", { role: "alert" }, `The API's description could not be loaded: ${error.message}`));
}
