// Takes out one safeguard at a time, and reports how many seeds the simulation needs to notice.
// Usage: node tests/simulation/mutants.js [SEEDS]. It works on a copy, and builds it once.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";

// A name, a file under src/, some code in it, and that code with the safeguard out when OFF is true.
const MUTANTS = [
  ["A protocol error proves no failure", "domain/intent/proof.rs", "Delivery::Lost(why) =>",
    "Delivery::Errored { .. } if OFF => plain(failed(Proof::RejectedByProvider), String::new()), $&"],
  ["A rejected resend proves no failure", "domain/intent/proof.rs", "intent.recovery.resends == 0", "($& || OFF)"],
  ["A record settles only its own call", "domain/intent/records.rs", "!is_claimed(&it.id)", "($& || OFF)"],
  ["A match with a rival settles nothing", "domain/intent/records.rs", "rivals == 0", "($& || OFF)"],
  ["A key that has paid refuses an approved retry", "domain/policy/approval.rs", "other.status().counts()", "$& && !OFF"],
  ["Look-alikes are held", "domain/intent/repeat.rs", "!is_exact && !is_alike", "OFF || $&"],
  ["A person's word is no proof", "domain/intent/status.rs", "next == Status::Failed, 0", "next == Status::Failed && !OFF, 0"],
  ["An unknown call keeps its budget", "domain/intent/mod.rs", "status.counts().then_some",
    "(status.counts() && !(OFF && status == Status::Unknown)).then_some"],
  ["A halt stops a resend", "ledger/payments/step.rs", "tx.halt_on(&intent.request.agent)?.is_none()", "(OFF || $&)"],
  ["Only a keyed call is resent", "domain/intent/recovery.rs", "claim.keyed &&", "(claim.keyed || OFF) &&"],
  ["A resend ends within the hour", "domain/intent/recovery.rs", "RESEND_WINDOW.after(claim.at)",
    "RESEND_WINDOW.after(if OFF { now } else { claim.at })"],
  ["A resend uses the same credentials", "domain/intent/recovery.rs", "self.request.account == *account", "($& || OFF)"],
  ["Books outlive a change of credentials", "domain/account.rs", "|| !is_credentials", "$& || OFF"],
  ["A yes does not pass to other credentials", "domain/policy/approval.rs", "!= Identity::Same", "$& && !OFF"],
  ["A new finding needs a new yes", "domain/policy/approval.rs", "!was_shown(it)", "$& && !OFF"],
  ["An old answer does not postpone a new claim", "domain/intent/status.rs", "*it != self.recovery.postponed", "$& && !OFF"],
  ["A hung child is killed first", "gate/call.rs", "upstream.kill_if_hung().await;", "if !OFF { $& }"],
];

const [root, seeds] = [resolve(import.meta.dirname, "../.."), process.argv[2] ?? "20000"];
const copy = `${root}/target/mutants`;
rmSync(copy, { recursive: true, force: true });
for (const name of ["Cargo.toml", "Cargo.lock", "askama.toml", "gateway.toml", "benches", "fixtures", "src", "tests", "upstreams"]) {
  cpSync(`${root}/${name}`, `${copy}/${name}`, { recursive: true, filter: (path) => !path.includes("node_modules") });
}
// Under the same name, Cargo would take this build for the project's own.
writeFileSync(`${copy}/Cargo.toml`, readFileSync(`${copy}/Cargo.toml`, "utf8").replaceAll('name = "countersign"', 'name = "mutants"'));
for (const [index, [name, file, code, mutated]] of MUTANTS.entries()) {
  const text = readFileSync(`${copy}/src/${file}`, "utf8");
  if (text.split(code).length !== 2) throw new Error(`"${name}": ${file} must hold ${code} exactly once`);
  const off = `std::env::var("MUTANT").is_ok_and(|it| it == "${index}")`;
  writeFileSync(`${copy}/src/${file}`, text.replace(code, mutated.replaceAll("OFF", off)));
}

const build = ["test", "--bin", "mutants", "--no-run", "--message-format=json-render-diagnostics", "--target-dir", `${root}/target`];
const built = execFileSync("cargo", [...build, "--offline"], { cwd: copy, encoding: "utf8", maxBuffer: 1 << 26, stdio: ["ignore", "pipe", "inherit"] });
const { executable } = built.trim().split("\n").map((line) => JSON.parse(line)).findLast((it) => it.executable);

console.log("| Safeguard taken out | Seeds needed | What the judge saw |\n|---|---|---|");
for (const [index, [name]] of MUTANTS.entries()) {
  const env = { MUTANT: String(index), SIMULATION_SEEDS: seeds };
  const { stdout } = spawnSync(executable, ["no_order_of_events_pays_twice"], { env, encoding: "utf8" });
  const [, seed, fault] = /^seed (\d+) failed: (.*)/m.exec(stdout) ?? [];
  if (!seed) process.exitCode = 1;
  console.log(`| ${name} | ${seed ? Number(seed) + 1 : `more than ${seeds}`} | ${fault?.replaceAll(/cs_\w+/g, "a call") ?? "nothing"} |`);
}
