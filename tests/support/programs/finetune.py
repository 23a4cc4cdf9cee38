"""A Hugging Face `Trainer` that resumes from its own checkpoints, and handles no signal."""

import os
import sys
import time
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Held(TrainerCallback):
    """Lets a test keep the run at a step."""

    def on_save(self, args, state, control, **_):
        while Path(os.environ["MARKS"], f"hold-{state.global_step}").exists():
            # As a save does that the signal cuts short.
            Path(args.output_dir, "checkpoint-99").mkdir(exist_ok=True)
            Path(os.environ["MARKS"], f"at-{state.global_step}").touch()
            time.sleep(0.05)


folder = sys.argv[1]
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=1))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(8, (32, 8))]
arguments = TrainingArguments(folder, max_steps=6, save_steps=2, learning_rate=0.01, use_cpu=True)
trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Held()])
whole = [state.parent for state in Path(folder).glob("checkpoint-*/trainer_state.json")]
last = max(whole, key=lambda path: int(path.name.split("-")[1]), default=None)
trainer.train(resume_from_checkpoint=last)
print(trainer.evaluate())
