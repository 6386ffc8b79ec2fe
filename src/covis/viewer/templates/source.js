// Where scenes come from: the page itself, or the server. Each source yields a scene, its blocks and a note.
async function* embedded(report) {
  const damaged = new Error("This page was cut short or damaged. Download or export it again.");
  if (!element("end")) throw damaged;
  const scene = JSON.parse(element("scene").textContent), nodes = document.querySelectorAll(".block"), blocks = [];
  if (nodes.length !== scene.blockRows.length) throw damaged;
  for (const node of nodes) {
    report(`Loading… ${Math.round(100 * blocks.length / nodes.length)} %`);
    try {
      const { body } = await fetch(`data:;base64,${node.textContent}`);
      blocks.push(await new Response(body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer());
    } catch {
      throw damaged;
    }
    node.textContent = "";
    node.remove();
  }
  yield { scene, blocks, note: "" };
}

async function* served() {
  for (let head = { revision: 0 }; !head.final;) {
    const body = await fetch(`scene?after=${head.revision}`).then(answer => answer.arrayBuffer()).catch(() => null);
    if (!body) return yield { note: "covis has stopped." };
    if (!body.byteLength) continue;
    let end = new Uint8Array(body).indexOf(10) + 1;
    head = JSON.parse(new TextDecoder().decode(body.slice(0, end)));
    const { blockRows = [], width, layers } = head.scene ?? {};
    yield { ...head, blocks: blockRows.map(rows => body.slice(end, end += width * rows * (12 + 4 * layers))) };
  }
}
