"""The functions of the ClassAd language. `table` lists them all, except `ifThenElse`, which is syntax."""
