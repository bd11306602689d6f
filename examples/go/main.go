// Jitter is a Pacer policy that spreads retries out, so that runners that failed together do not return together.
package main

import _ "example.com/jitter/gen/exports/wit_exports"

func main() {}
