// The chat page. Whatever a model, a tool or a person wrote enters the page as a text node, never as markup.

/**
 * @typedef {{text: string, start: number, end: number, how: string, call: number, rows: number[], column: string | null}} Figure
 * @typedef {object} Call
 * @property {string | null} tool
 * @property {string | null} record
 * @property {string} status
 * @property {Record<string, unknown>} arguments
 * @property {Record<string, unknown>} scope
 * @property {string | null} as_of
 * @property {number | null} age_seconds
 * @property {string[]} columns
 * @property {unknown[][]} rows
 * @typedef {object} Reply
 * @property {string} exchange
 * @property {"en" | "pl"} language
 * @property {{kind: string, text: string}[]} notices
 * @property {string | null} answer
 * @property {Figure[]} figures
 * @property {Call[]} calls
 */

/** In English and in Polish. @type {Record<string, [string, string]>} */
const WORDS = {
  signIn: ["Sign in", "Zaloguj się"],
  leave: ["Sign out", "Wyloguj się"],
  token: ["Your token", "Twój token"],
  tokenHelp: [
    "An operator makes one with callgate token issue.",
    "Operator wydaje go poleceniem callgate token issue.",
  ],
  intro: [
    "Answers come only from your tools, which can only read. Select a figure to see where it was found.",
    "Odpowiedzi pochodzą tylko z Twoich narzędzi, które mogą jedynie czytać. Wybierz wartość, aby zobaczyć jej źródło.",
  ],
  question: ["Question", "Pytanie"],
  ask: ["Ask", "Zapytaj"],
  waiting: ["Looking it up…", "Sprawdzam…"],
  offline: ["callgate does not answer.", "callgate nie odpowiada."],
  unknown: ["No such tool", "Nieznane narzędzie"],
  rows: ["rows", "wiersze"],
  empty: ["empty", "pusty wynik"],
  cut: ["cut", "obcięty"],
  stale: ["stale", "nieaktualne"],
  failed: ["failed", "błąd"],
  denied: ["denied", "odmowa"],
  asOf: ["as of", "stan na"],
  age: ["age", "wiek"],
  record: ["record", "rekord"],
  cell: ["Found in the result", "Wartość z wyniku"],
  argument: ["An argument of the call", "Argument wywołania"],
  about: ["About the call", "Informacja o wywołaniu"],
  count: ["A count of these rows", "Liczba tych wierszy"],
  sum: ["A sum of these cells", "Suma tych komórek"],
  duration: ["Worked out from this time", "Obliczone z tego czasu"],
  "wrong-tool": ["Wrong tool", "Złe narzędzie"],
  "wrong-answer": ["Wrong answer", "Zła odpowiedź"],
  flagged: ["Thank you. It is marked for review.", "Dziękujemy. Oznaczono do przeglądu."],
};

const TOKEN = "callgate-token";
const ownLanguage = navigator.language.startsWith("pl") ? "pl" : "en";

/** @type {{role: string, content: string}[]} */
const earlier = [];

/** @param {string} key @param {string} [language] */
const say = (key, language = ownLanguage) => WORDS[key]?.[language === "pl" ? 1 : 0] ?? key;

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** Keeps the digits of a number that a float would round. @param {string} text */
function parse(text) {
  /** @param {string} _key @param {unknown} value @param {{source?: string}} [context] */
  const exact = (_key, value, context) =>
    typeof value === "number" && context?.source && String(value) !== context.source ? context.source : value;
  return JSON.parse(text, exact);
}

/** @param {string} path @param {object} [body] */
async function request(path, body) {
  const token = sessionStorage.getItem(TOKEN);
  /** @type {RequestInit} */
  const options = { headers: token ? { Authorization: `Bearer ${token}` } : {} };
  const post = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`v1/${path}`, { ...options, ...post }).catch(() => null);
  if (!response) throw new Error(say("offline"));
  const answer = await response
    .text()
    .then(parse)
    .catch(() => ({ message: say("offline") }));
  if (response.status === 401) signOut(answer.message);
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

/** @param {string} [why] */
function signOut(why = "") {
  sessionStorage.removeItem(TOKEN);
  earlier.length = 0;
  byId("log").replaceChildren();
  byId("refused").textContent = why;
  byId("refused").hidden = !why;
  show(null);
}

/** @param {{agent: string, user?: string} | null} caller */
function show(caller) {
  byId("signin").hidden = caller !== null;
  byId("chat").hidden = byId("leave").hidden = caller === null;
  byId("who").textContent = [caller?.user, caller?.agent].filter(Boolean).join(" · ");
  byId(caller ? "question" : "token").focus();
}

/** @param {unknown} value */
const cellText = (value) => (typeof value === "string" ? value : value === null ? "" : JSON.stringify(value));

/** @param {Call} call @param {Reply} reply */
function callSection(call, reply) {
  const word = (/** @type {string} */ key) => say(key, reply.language);
  const used = Object.entries({ ...call.arguments, ...call.scope }).filter(([, value]) => cellText(value) !== "");
  const details = [
    call.status === "rows" ? `${word("rows")}: ${call.rows.length}` : word(call.status),
    call.as_of && `${word("asOf")} ${new Date(call.as_of).toLocaleString("sv", { timeZoneName: "shortOffset" })}`,
    call.age_seconds !== null && `${word("age")} ${call.age_seconds} s`,
    call.record && `${word("record")} ${call.record}`,
  ];
  const heading = [
    make("strong", "", call.tool ?? word("unknown")),
    " ",
    make("code", "", used.map(([name, value]) => `${name}=${cellText(value)}`).join(", ")),
  ];
  const section = make(
    "details",
    "",
    make("summary", "", ...heading, make("span", "soft", details.filter(Boolean).join(" · "))),
  );
  if (call.rows.length > 0) {
    const head = make("thead", "", make("tr", "", ...call.columns.map((name) => make("th", "", name))));
    const rows = call.rows.map((row) => make("tr", "", ...row.map((cell) => make("td", "", cellText(cell)))));
    section.append(make("div", "rows", make("table", "", head, make("tbody", "", ...rows))));
  }
  section.open = reply.answer === null || call.rows.length <= 10;
  return section;
}

/** @param {Figure} figure @param {Reply} reply @param {HTMLDetailsElement[]} sections */
function figureLink(figure, reply, sections) {
  const link = make("a", "", figure.text);
  link.href = "#";
  link.title = say(figure.how, reply.language);
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const section = sections[figure.call];
    if (!section) return;
    for (const old of document.querySelectorAll(".found")) old.classList.remove("found");
    const column = reply.calls[figure.call]?.columns.indexOf(figure.column ?? "") ?? -1;
    const rows = section.querySelectorAll("tbody tr");
    const found = figure.rows.map((row) => rows[row]?.children[column] ?? rows[row]);
    const marked = found.length > 0 ? found : [section.querySelector("summary")];
    section.open = true;
    for (const element of marked) element?.classList.add("found");
    marked[0]?.scrollIntoView({ block: "center" });
  });
  return link;
}

/** @param {string} text @param {Reply} reply @param {HTMLDetailsElement[]} sections */
function answerText(text, reply, sections) {
  const [characters, paragraph] = [Array.from(text), make("p", "answer")];
  // Models write Markdown's emphasis and code marks unasked.
  const between = (/** @type {number} */ start, /** @type {number} */ end) =>
    characters
      .slice(start, end)
      .join("")
      .replace(/\*\*|`/g, "");
  let at = 0;
  for (const figure of reply.figures) {
    paragraph.append(between(at, figure.start), figureLink(figure, reply, sections));
    at = figure.end;
  }
  paragraph.append(between(at, characters.length));
  paragraph.dir = "auto";
  return paragraph;
}

/** @param {Reply} reply */
function footer(reply) {
  const status = make("span", "soft", reply.exchange);
  const buttons = ["wrong-tool", "wrong-answer"].map((reason) => {
    const button = make("button", "", say(reason, reply.language));
    button.addEventListener("click", async () => {
      button.disabled = true;
      const said = await request(`exchanges/${reply.exchange}/flag`, { reason }).then(
        () => say("flagged", reply.language),
        (error) => error.message,
      );
      status.textContent = `${reply.exchange} · ${said}`;
    });
    return button;
  });
  return make("footer", "", status, ...buttons);
}

/** @param {string} question */
async function ask(question) {
  const waiting = make("p", "soft", say("waiting"));
  const article = make("article", "", make("h2", "", question), waiting);
  byId("log").append(article);
  article.scrollIntoView();
  try {
    /** @type {Reply} */
    const reply = await request("ask", { question, earlier: earlier.slice(-10) });
    const sections = reply.calls.map((call) => callSection(call, reply));
    const notices = reply.notices.map(({ kind, text }) => make("p", `notice ${kind}`, text));
    const answer = reply.answer === null ? [] : [answerText(reply.answer, reply, sections)];
    article.lang = reply.language;
    waiting.replaceWith(...notices, ...answer, ...sections, footer(reply));
    earlier.push(
      { role: "user", content: question },
      { role: "assistant", content: reply.answer ?? reply.notices[0]?.text ?? "" },
    );
  } catch (error) {
    waiting.replaceWith(make("p", "notice failed", error instanceof Error ? error.message : say("offline")));
  }
  article.scrollIntoView();
}

/** @param {string} id @param {() => Promise<void>} work */
function onSubmit(id, work) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    work();
  });
}

const enter = () => request("whoami").then(show, (error) => signOut(error.message));

onSubmit("signin", async () => {
  sessionStorage.setItem(TOKEN, byId("token").value.trim());
  byId("token").value = "";
  await enter();
});
onSubmit("ask", async () => {
  const question = byId("question").value.trim();
  if (!question || byId("send").disabled) return;
  byId("question").value = "";
  byId("send").disabled = true;
  await ask(question);
  byId("send").disabled = false;
});
byId("question").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("send").click();
});
byId("leave").addEventListener("click", () => signOut());
document.documentElement.lang = ownLanguage;
for (const element of document.querySelectorAll("[data-say]"))
  element.textContent = say(element.getAttribute("data-say") ?? "");
if (sessionStorage.getItem(TOKEN)) enter();
else show(null);
