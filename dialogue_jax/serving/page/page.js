// All text goes into the page as text nodes, never as HTML.

const MAX_FILE_BYTES = 4e6; // the server's limit on a request
const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
let messages = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${byId("key").value}` };
  const sending = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`v1/${path}`, { headers, ...sending }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  byId("key-form").hidden = response.status !== 401;
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

/** An event handler that shows what goes wrong in it. */
const reporting = (action) => async (event) => {
  event?.preventDefault();
  byId("problem").hidden = true;
  try {
    await action(event);
  } catch (error) {
    Object.assign(byId("problem"), { textContent: error.message, hidden: false });
  }
};

async function connect() {
  const [model] = (await call("models")).data;
  byId("model").textContent = model.id;
  byId("document-box").hidden = !model.reads_documents;
}

async function send() {
  const content = byId("message").value.trim();
  if (!content) return;
  const conversation = messages, said = { role: "user", content };
  const system = { role: "system", content: byId("document").value };
  byId("send").disabled = true;
  try {
    const explanation = await call("explanations", { messages: [system, ...conversation, said] });
    if (conversation !== messages) return; // it was reset meanwhile
    messages.push(said, { role: "assistant", content: explanation.reply });
    if (byId("message").value.trim() === content) byId("message").value = "";
    if (matchMedia("(max-width: 760px)").matches) byId("document-box").open = false;
    byId("turns").append(element("li", { className: "user" }, content), replyOf(explanation));
    byId("turns").lastChild.scrollIntoView({ block: "nearest" });
    showWhy(explanation, null);
  } finally {
    byId("send").disabled = false;
  }
}

function replyOf(explanation) {
  const words = explanation.words.map((text, index) => {
    const word = element("span", { tabIndex: 0 }, text.trim());
    word.onpointerenter = word.onfocus = () => showWhy(explanation, index, word);
    return [index ? text.match(/^\s*/)[0] : "", word];
  });
  return element("li", { className: "assistant" }, ...words.flat());
}

/** For one word of a reply or, with no index, the mean over its words. */
function showWhy({ words, pointed, pointed_label: origin, sources }, index, chosen) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  chosen?.classList.add("chosen");
  const of = (list) => (index === null ? list.reduce((a, b) => a + b, 0) / (list.length || 1) : list[index]);
  const weights = sources.map((source) => source.words.map((_, n) => of(source.weights.map((row) => row[n]))));
  const isTopic = (n) => sources[n].kind === "topic";
  // The topic has an attention of its own, and so a scale of its own.
  const peak = (n) => Math.max(0.05, ...weights.filter((_, other) => isTopic(other) === isTopic(n)).flat());

  const subject = index === null ? "The whole reply" : `“${words[index].trim()}”`;
  byId("why-title").textContent = pointed ? `${subject}: ${percent(of(pointed))} ${origin}` : subject;
  byId("sources").replaceChildren(
    ...sources.map((source, n) => sourceOf(source, weights[n], peak(n), of(source.total))),
  );
  byId("sources").querySelector(".peak")?.scrollIntoView({ block: "nearest" });
}

function sourceOf({ kind, label, words }, weights, peak, total) {
  const shaded = words.map((text, n) => {
    const word = element("span", { title: `${(100 * weights[n]).toFixed(1)}%` }, text.trim());
    word.style.setProperty("--weight", percent(weights[n] / peak));
    word.classList.toggle("peak", weights[n] === peak && kind !== "topic");
    return [n ? text.match(/^\s*/)[0] : "", word];
  });
  const share = kind === "topic" ? [] : [element("meter", { value: total }), ` ${percent(total)}`];
  return element("div", { className: kind }, element("h3", {}, label, ...share), element("p", {}, ...shaded.flat()));
}

async function openFile(file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is over the limit of 4 MB.`);
  const text = await new Promise((resolve, reject) => {
    const reader = new FileReader(); // it heeds a byte-order mark, which File.text() does not
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsText(file);
  });
  if (/[\0\ufffd]/.test(text)) throw new Error(`${file.name} is not UTF-8 text. Save it so, or paste its text.`);
  byId("document").value = text;
  countWords();
}

function countWords() {
  const count = byId("document").value.match(/\S+/g)?.length;
  byId("document-size").textContent = count ? `${count.toLocaleString()} words` : "";
}

const opening = reporting((event) => openFile((event.dataTransfer ?? event.target).files[0]));
byId("say").onsubmit = reporting(send);
byId("key-form").onsubmit = reporting(connect);
byId("document").oninput = countWords;
byId("file").onchange = (event) => event.target.files.length && opening(event);
addEventListener("drop", (event) => event.dataTransfer.files.length && opening(event));
addEventListener("dragover", (event) => event.preventDefault());
const hint = byId("why-title").textContent;
byId("reset").onclick = () => {
  messages = [];
  byId("why-title").textContent = hint;
  for (const id of ["turns", "sources"]) byId(id).replaceChildren();
};
reporting(connect)();
