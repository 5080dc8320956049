// Asks a server through both of Node's usual clients, in their default settings.
const IORedis = require("ioredis");
const { createClient } = require("redis");

async function main(url) {
  const io = new IORedis(url);
  const node = await createClient({ url }).connect();
  const scanned = [];
  for await (const keys of node.scanIterator({ MATCH: "rows:r1*" })) scanned.push(keys);
  const answers = {
    ioredis: [
      await io.get("text:a"),
      await io.mget("text:a", "text:none"),
      await io.hgetall("rows:r1"),
      (await io.multi().get("text:a").exec())[0][1],
      await io.set("text:a", "b").catch((error) => error.message.split(" ")[0]),
    ],
    redis: [
      await node.get("text:a"),
      await node.mGet(["text:a", "text:none"]),
      await node.hGetAll("rows:r1"),
      (await node.multi().get("text:a").exec())[0],
      await node.set("text:a", "b").catch((error) => error.message.split(" ")[0]),
    ],
    scanned: scanned.flat().sort(),
  };
  await io.quit();
  await node.quit();
  console.log(JSON.stringify(answers));
}

main(process.argv[2]);
