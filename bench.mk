.PHONY: bench bench-tenfold profile fixtures

# make bench BENCH='-scale 0.1 -keep /tmp/loads storm'; `make bench BENCH=-h` lists the flags.
bench: build
	$(GO) run ./internal/load/bench $(BENCH)

bench-tenfold: build
	$(GO) run ./internal/load/bench -tenfold -tshark=false $(BENCH)

# Renews the profile that guides the compiler. A stale one is harmless, and only gains less.
profile:
	$(GO) test -trimpath -run '^$$' -bench Analyze -benchtime 10x -o bin/load.test -cpuprofile bin/load.pprof ./internal/load
	$(GO) tool pprof -proto -focus 'synpath/(capture|correlate|diagnose|report)' -output cmd/synpath/default.pgo bin/load.pprof

# Records testdata/pcaps/lab-* again, with `synpath trace` in the lab. It needs root.
fixtures:
	CI=true $(GO) test -count=1 -run TestTraceNamesTheCause ./internal/lab/scenarios -record
