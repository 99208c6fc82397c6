"""BERT-base (Devlin et al. 2019): 110M parameters, and the paper's recipe.

The default corpus is the English Wikipedia dump in `data/`. The paper also used BooksCorpus, which is not
distributed. To add books of your own, put their text files in a folder and name both:

    --data.train data/enwiki-latest-pages-articles.xml.bz2 data/books/
"""

import lmjax


def get_config():
    return lmjax.PretrainConfig(
        data=lmjax.DataConfig(
            train="data/enwiki-latest-pages-articles.xml.bz2",
            length=128,
            final_length=512,
            final_share=0.1,
            eval_rows=128,
        ),
        tokenizer=lmjax.TokenizerConfig(kind="wordpiece", vocab_size=30_522, lowercase=True),
        model=lmjax.TransformerConfig(layers=12, width=768, heads=12, feed_forward=3072, dropout=0.1),
        objective=lmjax.MaskedLMConfig(mask_rate=0.15, next_sentence=1.0),
        train=lmjax.TrainConfig(
            steps=1_000_000,
            batch_size=256,
            learning_rate=1e-4,
            warmup=0.01,  # 10,000 steps of the million
            schedule="linear",
            weight_decay=0.01,
        ),
    )
