"""What answers INCEpTION: data types, the UIMA edge, the store, the models and HTTP."""
