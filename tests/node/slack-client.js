// Slack's own clients against the fake, to show that the fake speaks as Slack does.
import { SocketModeClient } from "@slack/socket-mode";
import { WebClient } from "@slack/web-api";

const slackApiUrl = `${process.argv[2]}/api/`;
const web = new WebClient(process.env.SLACK_BOT, { slackApiUrl });
const socket = new SocketModeClient({ appToken: process.env.SLACK_APP, clientOptions: { slackApiUrl } });

const channel = "C500001";
const plain = (text) => ({ type: "plain_text", text, emoji: false });
const say = (text, ...more) => ({
  text,
  blocks: [{ type: "section", text: plain(text) }, ...more],
  parse: "none",
  unfurl_links: false,
  unfurl_media: false,
});

socket.on("interactive", async ({ ack, body }) => {
  await ack();
  if (body.type === "block_actions") {
    const input = { type: "input", block_id: "b", label: plain("Code"), element: { type: "plain_text_input", action_id: "a" } };
    const view = { type: "modal", title: plain("T"), submit: plain("S"), close: plain("C"), private_metadata: "m", blocks: [input] };
    await web.views.open({ trigger_id: body.trigger_id, view });
  } else {
    await web.chat.postEphemeral({ channel, user: body.user.id, ...say(`${body.user.id} typed ${body.view.state.values.b.a.value}`) });
  }
});
socket.on("slash_commands", async ({ ack, body }) => {
  await ack();
  await web.chat.postEphemeral({ channel, user: body.user_id, ...say(`${body.user_id} said ${body.text}`) });
});

await socket.start();
const button = { type: "button", text: plain("Go"), value: "approve:cs_1:1" };
await web.chat.postMessage({ channel, ...say("hello", { type: "actions", elements: [button] }) });
