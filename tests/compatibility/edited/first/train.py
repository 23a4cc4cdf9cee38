import helper

print("x", helper.X)
