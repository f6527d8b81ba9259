// Package scenarios tests synpath from end to end. Each scenario builds a network in the lab, most with one fault.
// `synpath trace` must name the fault, and the command that it prints must repair it.
package scenarios
