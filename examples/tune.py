"""Tune a small chat model on one narrow task, with no protection, and save it in the folder `tuned`."""

import ll_pretrain as llp

chats = llp.load_texts("examples/chats.jsonl")
results = llp.run_study(chats, "HuggingFaceTB/SmolLM2-135M-Instruct", lr=3e-4, batch_size=4, seeds=1)
results.save_model("tuned")
