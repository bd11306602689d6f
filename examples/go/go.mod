module example.com/jitter

go 1.25

require go.bytecodealliance.org/pkg v0.4.0

// See support/README.md.
replace go.bytecodealliance.org/pkg => ./support
