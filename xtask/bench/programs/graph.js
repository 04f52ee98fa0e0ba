// Builds a large graph of objects, and searches it again and again.
const nodes = Array.from({ length: 200000 }, (_, id) => ({ name: `node${id}`, edges: [] }));
let seed = 1;
for (const node of nodes) {
  for (let edge = 0; edge < 4; edge++) {
    seed = (seed * 48271) % 2147483647;
    node.edges.push(nodes[seed % nodes.length]);
  }
}
let total = 0;
for (const start of nodes.slice(0, 3)) {
  const distances = new Map([[start.name, 0]]);
  const queue = [start];
  for (const node of queue) {
    for (const next of node.edges.filter((it) => !distances.has(it.name))) {
      distances.set(next.name, distances.get(node.name) + 1);
      queue.push(next);
    }
  }
  total += JSON.stringify([...distances]).length;
}
console.log(total);
