"""The examples at the end of each command's help: what each is for, and its command line."""

_SET_UP_HOSTS = {"Install fedrig on every machine in the file": "fedrig hosts setup hosts.toml"}
_CHECK_HOSTS = {
    "Check that a fog topology could run on them": "fedrig hosts check hosts.toml --topology fog"
}

EXAMPLES: dict[str, dict[str, str]] = {
    "": {
        "Four hospitals train one heart-disease model": "fedrig run --out my-run",
        "Write a page about the result": "fedrig report my-run",
        "See a command's options": "fedrig run --help",
    },
    "run": {
        "12 edges under two fogs, over emulated Wi-Fi": (
            "fedrig run --topology fog --edges 12 --links wifi --out my-run"
        ),
        "Your own table, with an edge for each hospital": (
            "fedrig run --data patients.csv --target outcome --site hospital"
        ),
        "Follow the run in your browser, at a round a second": "fedrig run --watch --pace 1",
        "A setting that has no option": "fedrig run --strategy fedprox --set mu=0.1",
    },
    "resume": {
        "Finish a run that was interrupted": "fedrig resume my-run",
        "Train on, to 50 rounds in all": "fedrig resume my-run --rounds 50",
    },
    "compare": {
        "Two strategies, on edges with different mixes of classes": (
            "fedrig compare --vary strategy=fedavg,scaffold --partition dirichlet"
        ),
        "What privacy costs in accuracy": "fedrig compare --vary epsilon=none,8,1 --seeds 3",
    },
    "reproduce": {"A short version of the GFL paper's experiments": "fedrig reproduce gfl --quick"},
    "settings": {
        "Every setting": "fedrig settings",
        "Those about privacy": "fedrig settings privacy",
    },
    "watch": {"Follow a run in the browser, or replay a finished one": "fedrig watch my-run"},
    "audit": {
        "Attack a run's model": "fedrig audit my-run",
        "Attack synthetic rows that were made from seen.csv": (
            "fedrig audit synthetic.csv --members seen.csv --others unseen.csv"
        ),
    },
    "predict": {
        "Save the predictions in a file": "fedrig predict my-run new-patients.csv > answers.csv",
        "Predict the positive class from a probability of 0.2": (
            "fedrig predict my-run new-patients.csv --set threshold=0.2"
        ),
    },
    "serve": {
        "For programs on this machine": "fedrig serve my-run",
        "For other machines too": "fedrig serve my-run --listen 0.0.0.0:7400",
    },
    "latency": {
        "With the default load": "fedrig latency my-run",
        "200 patients, each of whom sends a request every 2.5 s": (
            "fedrig latency my-run --patients 200 --edges 10 --fogs 2 --period 2.5"
        ),
        "Also with a cloud that is 5 ms away": "fedrig latency my-run --sweep wan=5",
    },
    "data": {
        "A built-in table": "fedrig data heart",
        "Your own": "fedrig data patients.xlsx --target outcome",
    },
    "synth": {
        "5,000 rows, with equally large classes": (
            "fedrig synth heart --rows 5000 --balance --out synthetic.csv"
        ),
        "With differential privacy": "fedrig synth heart --epsilon 3 --out private.csv",
    },
    "node": {
        "Join the run at that address": "fedrig node --join 192.168.1.20:7400",
        "In a class: give your name, and stay for the next runs": (
            'fedrig node --join 192.168.1.20:7400 --name "Table 4" --stay'
        ),
        "Train on this site's own table, and keep the model": (
            "fedrig node --join 192.168.1.20:7400 --data our-patients.csv --out ours"
        ),
    },
    "hosts": _SET_UP_HOSTS | _CHECK_HOSTS,
    "hosts setup": _SET_UP_HOSTS,
    "hosts check": _CHECK_HOSTS,
    "calibrate": {
        "On the device, such as a Raspberry Pi": "fedrig calibrate --out pi.toml",
        "Then on any machine, to model the edges at its speed": "fedrig run --devices pi.toml",
    },
}
