"""Word vectors in the files of word2vec (text and binary), fastText (.vec) and GloVe."""
