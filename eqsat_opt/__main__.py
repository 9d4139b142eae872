from eqsat_opt.cli import main

main()
