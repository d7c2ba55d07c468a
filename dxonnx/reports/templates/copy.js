// Each command gets a button, so that the keyboard can take it too.
for (const code of document.querySelectorAll("code")) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  button.setAttribute("aria-label", `Copy ${code.textContent}`);
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  };
  button.onblur = () => { button.textContent = "Copy"; };
  // A line may break between words, but not at a hyphen within a flag or an id.
  const word = textContent => Object.assign(document.createElement("span"), { textContent });
  code.replaceChildren(...code.textContent.split(/( +)/).map(text => text.trim() ? word(text) : text));
  const line = Object.assign(document.createElement("span"), { className: "command" });
  code.replaceWith(line);
  line.append(code, button);
}
