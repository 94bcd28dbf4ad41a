//! One turn of an agent: the prompt, the tools, and a model's call of one.
//!
//!     cargo run --example agent
//!
//! It needs a coordinator at SKILLDESK_SERVER, or at the default address, that serves examples/workspace.

use serde_json::json;
use skilldesk::{Client, PromptOptions, Skills, SubscribeOptions, Toolbox};

#[tokio::main(flavor = "current_thread")]
async fn main() -> skilldesk::Result<()> {
    let server = std::env::var("SKILLDESK_SERVER").unwrap_or("http://127.0.0.1:7420".into());
    let mut options = SubscribeOptions::default();
    options.cache = SubscribeOptions::default_cache();
    let skills = Client::new(server)?.desk("fx")?.subscribe_with(options).await?;
    let toolbox = Toolbox::default();

    // Do this for each turn. The prompt and the tools go to the model.
    let turn = skills.turn().await?;
    println!("{}\n", turn.prompt(&PromptOptions::default().budget(8000)).await?);
    for tool in toolbox.specs(&turn).await? {
        println!("{}: {}", tool.name, tool.description);
    }

    // The model answers with a call such as this, and is sent the result.
    let result = toolbox.call(&turn, "load_skill", json!({"name": "hedge"})).await;
    println!("\n{}", result.text);

    skills.close().await;
    Ok(())
}
