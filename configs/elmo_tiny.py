"""An ELMo that learns in minutes on a CPU: 256 cells projected to 96, over 20,000 words, trained with Muon."""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.DataConfig(length=20, eval_rows=4096),
        tokenizer=lmjax.VocabularyConfig(vocab_size=20_000, min_count=2, lowercase=False, treebank=True),
        model=lmjax.ElmoConfig(
            filters=(16, 32, 64, 64, 80),
            filter_widths=(1, 2, 3, 4, 5),
            highways=1,
            projection=96,
            cells=256,
            dropout=0.0,
        ),
        objective=lmjax.BidirectionalLMConfig(samples=512),
        train=lmjax.TrainConfig(
            steps=3500,
            batch_size=64,
            optimizer="muon",
            muon_learning_rate=0.01,
            learning_rate=5e-3,
            beta2=0.99,
            epsilon=1e-8,
            warmup=0.02,
        ),
    )
