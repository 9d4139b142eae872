from eqsat_opt.cli import run

run()
