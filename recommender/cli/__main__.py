from recommender.cli import welt

welt(prog_name="welt")
