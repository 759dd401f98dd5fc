// discord.js against the fake, to show that the fake speaks as Discord does.
import { Client, Events, MessageFlags, Routes } from "discord.js";

const client = new Client({ intents: [], rest: { api: `${process.argv[2]}/api` }, allowedMentions: { parse: [] } });
const row = (component) => ({ type: 1, components: [component] });

client.on(Events.InteractionCreate, async (interaction) => {
  if (interaction.isButton()) {
    const input = { type: 4, style: 1, custom_id: "code", label: "Code" };
    await interaction.showModal({ custom_id: "m", title: "T", components: [row(input)] });
    return;
  }
  await interaction.deferReply({ flags: MessageFlags.Ephemeral });
  const what = interaction.isModalSubmit()
    ? `typed ${interaction.fields.getTextInputValue("code")}`
    : `said ${interaction.options.getSubcommand()} ${interaction.options.getString("id")}`;
  await interaction.editReply(`${interaction.user.id} ${what}`);
});

client.once(Events.ClientReady, async () => {
  const deny = { type: 1, name: "deny", description: "d", options: [{ type: 3, name: "id", description: "i" }] };
  await client.application.commands.set([{ name: "countersign", description: "c", options: [deny] }]);
  const button = { type: 2, style: 3, label: "Go", custom_id: "approve:cs_1:1" };
  const body = { content: "hello", components: [row(button)], allowed_mentions: { parse: [] } };
  await client.rest.post(Routes.channelMessages("500001"), { body });
});

await client.login(process.env.DISCORD_BOT);
