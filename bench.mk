.PHONY: bench bench-tenfold fixtures

# make bench BENCH='-scale 0.1 -keep /tmp/loads storm'; `make bench BENCH=-h` lists the flags.
bench: build
	$(GO) run ./internal/load/bench $(BENCH)

bench-tenfold: build
	$(GO) run ./internal/load/bench -tenfold -tshark=false $(BENCH)

# Records testdata/pcaps/lab-* again, with `synpath trace` in the lab. It needs root.
fixtures:
	CI=true $(GO) test -count=1 -run TestTraceNamesTheCause ./internal/lab/scenarios -record
