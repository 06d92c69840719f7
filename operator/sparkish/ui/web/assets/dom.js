// DOM and canvas helpers. User-supplied text enters the page only as text nodes, never as HTML.

const getElement = (id) => document.getElementById(id);

// Falsy children other than 0 are skipped, so that a caller can pass `condition && child`.
const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// The property `key` identifies an element among its siblings, for `updateChildren`.
function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.handlerNames = Object.keys(properties).filter((name) => name.startsWith("on"));
  element.append(...flattenChildren(children));
  return element;
}

// Return the node in which the user's text selection starts, or null if no text is selected.
const getSelectedTextNode = () => (document.getSelection().isCollapsed ? null : document.getSelection().anchorNode);
// Return the nodes that would lose the focus or the text selection if they were moved or removed.
const getActiveNodes = () => [document.activeElement, getSelectedTextNode()].filter(Boolean);

// Replace only the range that differs, which preserves a selection in the rest of the text.
function updateText(node, text) {
  const { data } = node;
  if (data === text) return;
  const maxLength = Math.min(data.length, text.length);
  let [prefixLength, suffixLength] = [0, 0];
  while (prefixLength < maxLength && data[prefixLength] === text[prefixLength]) prefixLength++;
  while (prefixLength + suffixLength < maxLength && data.at(-1 - suffixLength) === text.at(-1 - suffixLength)) {
    suffixLength++;
  }
  const replacement = text.slice(prefixLength, text.length - suffixLength);
  node.replaceData(prefixLength, data.length - prefixLength - suffixLength, replacement);
}

// Copy the attributes, handlers and children of `template` to `element`. The user controls `open`.
function updateElement(element, template) {
  for (const name of new Set([...element.getAttributeNames(), ...template.getAttributeNames()])) {
    const value = template.getAttribute(name);
    if (name === "open" || value === element.getAttribute(name)) continue;
    if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  for (const name of [...(element.handlerNames ?? []), ...(template.handlerNames ?? [])]) element[name] = template[name];
  element.handlerNames = template.handlerNames;
  updateChildren(element, [...template.childNodes]);
}

// Make the children of `parent` equal to `children`, reusing each existing node that has the same tag name and
// `key`. Focus, text selection, scroll offsets and open <details> therefore survive.
//
// A new element may serve only as a template, so its handlers must use `event.currentTarget`, not the element.
function updateChildren(parent, ...children) {
  const getIdentity = (node) => `${node.nodeName} ${node.key}`;
  const unusedNodes = Map.groupBy(parent.childNodes, getIdentity);
  const nodes = flattenChildren(children).map((child) => {
    const template = child instanceof Node ? child : new Text(child);
    const node = unusedNodes.get(getIdentity(template))?.shift();
    if (node instanceof Text) updateText(node, template.data);
    else if (node) updateElement(node, template);
    return node ?? template;
  });
  for (const group of unusedNodes.values()) for (const node of group) node.remove();
  let nextNode = parent.firstChild;
  for (const node of nodes) {
    if (node !== nextNode && !getActiveNodes().some((activeNode) => node.contains(activeNode))) {
      parent.insertBefore(node, nextNode);
      continue;
    }
    // An active node stays in place. The nodes before it are removed, and inserted again in their turn.
    while (nextNode !== node) {
      nextNode = nextNode.nextSibling;
      nextNode.previousSibling.remove();
    }
    nextNode = node.nextSibling;
  }
}

// Update the children of the element `id`, and hide its section if there are none.
function setSectionContent(id, ...children) {
  const container = getElement(id);
  updateChildren(container, children);
  container.closest("section").hidden = !container.hasChildNodes();
}

// Create a stacked bar. Each of `segments` is [value, colorName], and `total` is the value of the full width.
function createBar(segments, total, title = "") {
  const spans = segments.map(([value, colorName]) =>
    createElement("span", {
      style: `width: ${(100 * value) / (total || 1)}%; background: var(--${colorName})`,
    }),
  );
  return createElement("div", { className: "bar", title, ...(title && { role: "img", ariaLabel: title }) }, spans);
}

function createLegendItem(swatchStyle, label) {
  return createElement("span", {}, createElement("i", { className: "swatch", style: swatchStyle }), label);
}

// Create the items of a <dl> from [label, value] entries, skipping falsy entries and empty values.
function createDefinitionItems(entries) {
  return entries
    .filter((entry) => entry && entry[1] !== EMPTY_VALUE)
    .map(([label, value]) =>
      createElement("div", { key: label }, createElement("dt", {}, label), createElement("dd", {}, value)),
    );
}

// Return the value of the CSS color `--colorName`. A canvas cannot read custom properties itself.
function resolveColor(colorName) {
  const probe = getElement("zoom-selection");
  probe.style.color = `var(--${colorName})`;
  return getComputedStyle(probe).color;
}

// Resize and clear `canvas`. Return its 2D context, which draws in CSS pixels, and its width.
function prepareCanvas(canvas, height) {
  const width = canvas.clientWidth;
  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11.5px ${getComputedStyle(document.body).fontFamily}`;
  context.textBaseline = "middle";
  return { context, width };
}

// Lighten a rectangle, and cross it with diagonal stripes of `color`. This marks a task that has not ended.
function drawStripes(context, left, top, width, height, color) {
  context.save();
  context.beginPath();
  context.rect(left, top, width, height);
  context.clip();
  context.globalAlpha = 0.4;
  context.fillStyle = context.strokeStyle = color;
  context.fill();
  context.beginPath();
  for (let x = left - height; x < left + width; x += 9) {
    context.moveTo(x, top + height);
    context.lineTo(x + height, top);
  }
  context.lineWidth = 3;
  context.stroke();
  context.restore();
}

// Show `lines` next to the pointer of `event`, or hide the tooltip if `lines` is falsy.
function setTooltip(event, lines) {
  const tooltip = getElement("tooltip");
  tooltip.hidden = !lines;
  if (!lines) return;
  tooltip.replaceChildren(...lines.filter(Boolean).map((line) => createElement("div", {}, line)));
  const maxLeft = innerWidth - tooltip.offsetWidth - 20;
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, maxLeft))}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
}
