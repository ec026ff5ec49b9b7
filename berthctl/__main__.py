from berthctl.main import main

main(prog_name="berth")
