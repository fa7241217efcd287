// The curl and Python that get the page's answers from a program.

import { currentKey } from "../api/requests.js";
import { button, h } from "../ui/dom.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** `asked` has the `version` and the `max_error` to ask for. */
export function snippets(workspace, asked) {
  const hasKey = Boolean(currentKey());
  const curl = (failing) => `curl ${failing}${hasKey ? ' -H "Authorization: Bearer $FEWSIGHT_API_KEY"' : ""}`;
  const given = (query) => Object.entries(query).filter(([, value]) => value != null);
  const url = (route, query) =>
    quoted(
      Object.assign(new URL(workspace.path(route), document.baseURI), { search: new URLSearchParams(given(query)) })
        .href,
    );
  const ofObjects = workspace.episode.task === "objects";
  const python = [
    ...(hasKey ? ["import os", ""] : []),
    "from fewsight_client import Client",
    "",
    `client = Client(${JSON.stringify(new URL(".", document.baseURI).href)}${hasKey ? ', os.environ["FEWSIGHT_API_KEY"]' : ""})`,
    `answer = client.episode(${JSON.stringify(workspace.episode.id)}).classify("photo.jpg"${given(asked)
      .map(([name, value]) => `, ${name}=${JSON.stringify(value)}`)
      .join("")})`,
    ofObjects
      ? "print(answer.counts, [(each.decision, each.box) for each in answer.objects])"
      : "print(answer.decision, answer.confidence)  # the decision is None where a person should look",
  ];
  const commands = [
    ["Classify with curl", `${curl("--fail-with-body")} -F image=@photo.jpg ${url("classify", asked)}`],
    ["Classify in Python", python.join("\n")],
    !ofObjects && [
      "Add an example",
      `${curl("--fail-with-body")} -F image=@photo.jpg ${url("support", { label: workspace.labels[0] ?? "cat" })}`,
    ],
    // With --fail, an error's text is not written over the file.
    ["Export", `${curl("--fail")} -o episode.zip ${url("export", { version: asked.version })}`],
  ];
  return [hasKey && h("p", "Set FEWSIGHT_API_KEY to your key first."), commands.filter(Boolean).map(command)];
}

export function command([title, text]) {
  const code = h("pre", text);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    // A page served over plain HTTP from another machine has no navigator.clipboard.
    const isCopied = await (navigator.clipboard?.writeText(text).then(
      () => true,
      () => false,
    ) ?? document.execCommand("copy"));
    target.textContent = isCopied ? "Copied" : "Selected: copy it now";
  };
  const copier = button("small", "Copy", copy, { "aria-label": `Copy: ${title}`, "aria-live": "polite" });
  return h("section.command", h("header", h("h3", title), copier), code);
}
